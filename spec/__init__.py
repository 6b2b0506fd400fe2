"""What is computed: each family's float64 formula, as a list of blocks.

The plain data types are imported from here. Bounds and formulas are not, since a worker may not see them.
"""

from harness.spec.capabilities import Capabilities, Feature
from harness.spec.case import Case, Gradient, Key, Results, Scalar
from harness.spec.precision import HALF_DTYPES, JUDGED_AS, Array, Precision, rounded
from harness.spec.signature import BATCH, BIAS, MASK, PAIR_MASK, QUERIES, SOURCE, WEIGHTS, Axes, Signature
