"""The usual ways to call each family's code. A draft is searched for among these."""

from harness.fuzzing.drafting.forms import dot_product, encoder_decoder, small

FORMS = [*dot_product.FORMS, *small.FORMS, *encoder_decoder.FORMS]
