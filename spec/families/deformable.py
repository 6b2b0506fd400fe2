"""Deformable attention: a weighted sum of bilinear samples, from one feature map or from several."""

from collections.abc import Iterator, Mapping

import numpy as np

from harness.base.errors import UsageError
from harness.spec import SOURCE, WEIGHTS, Array, Capabilities, Case
from harness.spec.ball import RADII_ALLOWED, Ball, einsum
from harness.spec.block import Block, Options, OraclePass, Random, Sizes, Slot
from harness.spec.blocks.same_length import with_size
from harness.spec.elementwise import joined, step_of, widened
from harness.spec.formula import Formula

MARGIN = 0.2  # pixels from a sample to the border of its cell, where the gradient jumps
_SIDES = (2, 9)  # of the first map, unless the binding fixes them
_POINTS = ("B", "T", "H", "L", "P")
_PLACES = ("reference_points", "offsets", "locations")


class BilinearSamples(Block):
    """context = sum over levels and points of weights * map(x, y). A map is 0 outside its pixels."""

    slot = Slot.READ
    smooth = False
    options = {
        "coordinates": ("unit", "signed", "pixels"),  # a map spans [0, 1] or [-1, 1]; or pixel i is at i
        "align_corners": (False, True),  # whether that span ends at the outer pixels' centres
        "pixel_offsets": (True, False),  # else the offsets are in the same coordinates
    }
    inputs = {
        "values": ("B", "S", "H", "D"),
        "image": ("B", "Y", "X", "H", "D"),
        "locations": (*_POINTS, "XY"),
        "reference_points": ("B", "T", "L", "XY"),
        "offsets": (*_POINTS, "XY"),
        WEIGHTS: _POINTS,
    }
    constants = {"shapes": ("L", "XY"), "level_starts": ("L",)}
    outputs = {"context": ("B", "T", "H", "D")}
    optional = dict.fromkeys(("values", "image", *_PLACES))
    needed_if = {"values": "not image", "locations": "not offsets"}
    variants = {"image": ("image",), "offsets": ("reference_points", "offsets", "pixel_offsets")}

    def run(self, p: OraclePass) -> Iterator[None]:
        case, sizes = p.case, p.case.sizes
        name = "image" if "image" in p.values else "values"
        flat = p.values[name].moved(lambda array: array.reshape(sizes["B"], -1, sizes["H"], sizes["D"]))
        gain, offset_gain, shift = (Ball.exact(each[:, None], p.precision) for each in _to_pixels(case))
        placed = p.value("locations") + p.value("reference_points")[:, :, None, :, None]
        pixels = placed * gain + p.value("offsets") * offset_gain + shift
        # grid_sample's own coordinates are rounded to a share of the map's side.
        pixels = widened(pixels, step_of(pixels) * case.arrays["shapes"][:, None, ::-1])
        hats, x_slopes, y_slopes = _interpolation(pixels, case.arrays["shapes"])
        level = np.repeat(np.arange(sizes["L"]), case.arrays["shapes"].prod(-1))  # of each position
        weights = p.values[WEIGHTS].moved(lambda array: array[:, :, :, level].swapaxes(-1, -2))
        shares, others = (weights * hats).sum(3), 4 * sizes["L"] * sizes["P"]
        p.values["context"] = einsum("bths,bshd->bthd", shares, flat, joined_terms=others)
        yield
        d_flat = einsum("bths,bthd->bshd", shares, p.gradient("context"), joined_terms=others * sizes["T"])
        d_shares = einsum("bthd,bshd->bths", p.gradient("context"), flat).leading(others)[:, :, :, None]
        by_level = Ball.exact(level[:, None] == np.arange(sizes["L"]), p.precision)
        d_weights, d_x, d_y = (
            einsum("bthps,sl->bthlp", d_shares * each, by_level) for each in (hats, x_slopes, y_slopes)
        )
        d_pixels = joined([d_x[..., None], d_y[..., None]], -1) * p.values[WEIGHTS][..., None]
        p.gradients |= {
            name: d_flat.moved(lambda array: array.reshape(case.arrays[name].shape)),
            WEIGHTS: d_weights,
            "locations": (d_placed := d_pixels * gain * 1.0),
            "reference_points": d_placed.sum((2, 4)),
            "offsets": d_pixels * offset_gain * 1.0 * 1.0,
        }

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        for axis in ("Y", "X"):
            sizes = with_size(capabilities, sizes, axis, int(np.clip(sizes[axis], *_SIDES)))
        sizes = with_size(capabilities, sizes, "P", min(sizes["P"], 8))
        if "image" in capabilities.arrays:
            sizes = with_size(capabilities, sizes, "L", 1)
        wanted = {"XY": 2, SOURCE: int(_pyramid(sizes).prod(-1).sum())}
        wanted |= {"L": 1} if "image" in capabilities.arrays else {}
        sizes = capabilities.resolve(sizes | wanted)
        if any(sizes[axis] != size for axis, size in wanted.items()):
            raise UsageError(
                "XY is 2, S is the number of pixels in all the maps, and an `image` has one level. "
                "Set none of them under [sizes]: set Y and X, the height and width of the first map."
            )
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Samples lie inside the maps, across their borders and beyond them, but well inside a cell."""
        shapes, arrays = _pyramid(case.sizes), dict(case.arrays)
        areas = shapes.prod(-1)
        case = case.with_arrays({"shapes": shapes, "level_starts": areas.cumsum() - areas})
        gain, offset_gain, shift = (each[:, None] for each in _to_pixels(case))
        shape, sides = capabilities.signature.shape("locations", case.sizes), shapes[:, None, ::-1]
        cells = np.floor(random.uniform(-1.3, sides + 0.3, shape))
        left = cells + random.uniform(MARGIN, 1 - MARGIN, shape) - shift
        if "reference_points" in arrays:
            inside = random.random_sample(arrays["reference_points"].shape) * (sides - 1)[:, 0]
            arrays["reference_points"] = (inside - shift[:, 0]) / np.where(gain, gain, 1)[:, 0]
            left = left - arrays["reference_points"][:, :, None, :, None] * gain
        if "locations" in arrays:
            arrays["locations"] = (left - arrays.get("offsets", 0) * offset_gain) / np.where(gain, gain, 1)
        else:
            arrays["offsets"] = left / np.where(offset_gain, offset_gain, 1)
        shares = np.exp(arrays[WEIGHTS])
        return case.with_arrays(arrays | {WEIGHTS: shares / shares.sum((-2, -1), keepdims=True)})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        areas = (shapes := _pyramid(case.sizes)).prod(-1)
        return (
            np.array_equal(case.arrays["shapes"], shapes)
            and np.array_equal(case.arrays["level_starts"], areas.cumsum() - areas)
            and case.sizes[SOURCE] == areas.sum()
        )


def _pyramid(sizes: Mapping[str, int]) -> Array:
    """Each level's height and width: half of those before, rounded up, but at least 2."""
    first = np.array([sizes["Y"], sizes["X"]])
    shapes: Array = np.maximum(-(-first // 2 ** np.arange(sizes["L"])[:, None]), np.minimum(first, 2))
    return shapes


def _to_pixels(case: Case) -> tuple[Array, Array, Array]:
    """pixel = gain * location + offset_gain * offset + shift. Each is [L, XY]."""
    sides, coordinates = case.arrays["shapes"][:, ::-1], case.options["coordinates"]
    span = sides - 1.0 * case.option("align_corners")
    gain = {"unit": span, "signed": span / 2, "pixels": np.ones(sides.shape)}[str(coordinates)]
    middle = {"unit": 0.5, "signed": 0, "pixels": (sides - 1) / 2}[str(coordinates)]
    offset_gain = np.ones(sides.shape) if case.option("pixel_offsets", True) else gain
    return gain, offset_gain, (sides - 1) / 2 - gain * middle


def _interpolation(pixels: Ball, shapes: Array) -> list[Ball]:
    """Each position's share in each point of its level, and its slopes in x and y: [B, T, H, P, S]."""
    levels = []
    for level, (height, width) in enumerate(shapes):
        rows, columns = np.divmod(np.arange(height * width), width)
        points = pixels[:, :, :, level]
        (x, x_slope), (y, y_slope) = _hat(points[..., :1], columns), _hat(points[..., 1:], rows)
        levels.append((x * y, x_slope * y, x * y_slope))
    return [joined(each, -1) for each in zip(*levels, strict=True)]


def _hat(coordinate: Ball, grid: Array) -> tuple[Ball, Ball]:
    """max(0, 1 - distance), and its slope. Within rounding of a kink, either side's slope will do."""
    away, precision = coordinate.value - grid, coordinate.precision
    distance, slack = np.abs(away), RADII_ALLOWED * coordinate.radius
    at_kink = (distance <= slack) | (np.abs(distance - 1) <= slack)
    hat = Ball(np.maximum(1 - distance, 0), coordinate.radius * (distance <= 1 + slack), precision)
    return hat, Ball(-np.sign(away) * (distance < 1), 1.0 * at_kink, precision)


FORMULA = Formula(
    [BilinearSamples()],
    roles={"B": "batch", "T": "queries", "S": "source", "H": "heads", "L": "heads"},
    widths=("D", "P", "Y", "X", "XY"),
    largest=("B", "T", "H", "D"),
)
