"""What the operations of Python, numpy, torch and tinyllm do, as far as finding a fault needs to know."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their result does not depend on the numbers in their first argument.
TYPE_QUERIES = _words("dtype is_floating_point isinstance type issubdtype is_complex is_tensor result_type")
SHAPE_QUERIES = _words("shape size ndim dim ndimension numel len in_features out_features")
QUERIES = TYPE_QUERIES | SHAPE_QUERIES | _words("device id hasattr callable requires_grad data_ptr is isnot")
LIKE = _words("zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty new_tensor")

# They take a function, and give one that computes the same.
WRAPPERS = _words("compile script vmap vectorize lru_cache cache staticmethod")
WRITERS = _words("append extend insert update setdefault fill at copyto putmask place put")
SETTERS = _words("setattr add_module register_module register_parameter register_buffer")

# These move numbers about, and compute none.
BOOKKEEPING = _words(
    "<alias> <call> <input> <literal> <library> <code> <group> <either> <item> <query> <store> <instance> "
    "<body> <raise> <super> zip enumerate"
)
TRANSPOSES = _words("transpose permute swapaxes t mt")
CONVERSIONS = _words("asarray asanyarray array as_tensor tensor from_numpy list tuple tolist to contiguous")
RESHAPES = TRANSPOSES | _words(
    "subscript slice reshape view view_as unsqueeze squeeze expand expand_as expand_dims broadcast_to "
    "flatten unflatten ravel stack append clone copy"
)
CASTS = _words("astype bool int long float double half bfloat16 float16 float32 float64 type_as to")
# The result may share memory with the first argument.
VIEWS = RESHAPES - _words("stack append clone copy") | _words(
    "<alias> <either> <item> asarray asanyarray as_tensor from_numpy to contiguous bool data detach numpy"
)

COMPARISONS = _words("eq noteq lt lte gt gte in notin ne le ge equal not_equal less greater")
REDUCTIONS = _words("sum mean max amax min amin any all count_nonzero logsumexp")
MAXIMA = _words("max amax maximum")
LIMITS = _words("clip clamp clamp_min clamp_max minimum")
NEGATIONS = _words("sub usub neg negative subtract")
SQUASHES = _words("tanh sigmoid expit relu gelu silu softsign hardtanh")
EXPONENTIALS = _words("softmax log_softmax logsoftmax exp exp2 logsumexp")
NAN_REPAIRS = _words("nan_to_num isnan isfinite")
NARROWINGS = _words("float half bfloat16 float16 float32 floattensor round")
GRADIENT_CUTS = _words("detach data numpy item tolist tensor asarray array from_numpy")
GRADIENT_MODES = _words("no_grad inference_mode set_grad_enabled")
MAKERS = _words("linear parameter normal standard_normal uniform random randn rand zeros ones empty full")
GENERATORS = _words(
    "default_rng randomstate generator pcg32 substream seed manual_seed set_rng_state get_rng_state fork_rng"
)
NOISE = _words("dropout rand randn rand_like randn_like random bernoulli")
CACHES = _words("lru_cache cache cached_property")
