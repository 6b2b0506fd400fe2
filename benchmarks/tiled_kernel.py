"""A tiled half-precision kernel with a backward pass, and the faults that can be switched on in it.

It rounds as a GPU kernel does: float32 throughout, with the operands of each product in the inputs' dtype.
"""

import functools
import math

import torch

ROWS, KEYS = 256, 256  # of a tile
SPLIT = 512  # keys, for calls with few queries
FEW = 32

# For each fault: what it is, and a pattern that a report matches if it says where the fault is.
FAULTS = {
    "scale-2-percent": ("The scale is 2% too large", r"scale that is 1\.0[12]"),
    "log2e-short": ("log2(e) is written 1.4", r"scale that is 0\.9[67]"),
    "scale-of-padded-width": ("The scale is that of the width padded to 32", r"scale that is 0\.[89]"),
    "scale-when-long": ("The scale is 3% too small past 2,048 keys", r"scale that is 0\.9[67]|2,049"),
    "cap-too-large": ("The softcap is 10% too large", r"softcap of|only with .*softcap"),
    "cap-dropped-in-decoding": ("Split calls drop the softcap", r"ignores softcap|only with .*softcap"),
    "cap-dropped-when-long": ("The softcap is dropped past 1,024 keys", r"ignores softcap|1,025"),
    "scores-clamped": ("Scores are clamped at 20", r"large scores"),
    "lazy-rescale": (
        "The accumulator ignores a rise of the maximum below 0.1",
        r"starts at .*(25[7-9]|2[6-9]\d)",
    ),
    "merge-base": ("Splits are merged in the wrong base", r"starts at S = 5\d\d|fewer queries"),
    "merge-unweighted": ("Splits are merged by their lengths", r"starts at S = 5\d\d|fewer queries"),
    "filler-counted": ("The last tile's filler is counted past 1,024 keys", r"1,025|times what it should"),
    "last-channels-dropped": ("q . k leaves out channels past 124", r"only with .*D = "),
    "stale-value": ("Key 1,024 gets the value of key 1,023", r"1,02[345]"),
    "wrong-head-late": ("Past 1,024 keys, the last key comes from another head", r"1,025|several key heads"),
    "last-key-lost": ("The last key is lost past 4,096", r"not read key 4,\d\d\d"),
    "key-2048-lost": ("Key 2,048 is lost", r"not read key 2,048"),
    "one-row-sees-next": ("Row 2,048 reads the next key", r"row 2,048.* reads key"),
    "one-row-loses-a-key": ("Row 1,337 loses key 700", r"row 1,337.* not read key 700"),
    "key-counted-twice": ("Key 1,024 is counted twice", r"key 1,024 twice"),
    "short-tail-dropped": ("A last tile of under 8 keys is dropped past 2,048", r"not read keys? [24],"),
    "wide-window-off-by-one": ("A window above 64 is one too wide", r"reads key [\d,]+, which|window of"),
    "window-right-short": ("A window above 64 ends one early on the right", r"not read key"),
    "window-by-tiles": (
        "Past row 1,024 a window starts at a multiple of 8",
        r"reads keys? .*which it should not",
    ),
    "window-dropped-in-decoding": ("Split calls drop the window", r"ignores window|reads keys? .*should not"),
    "tile-skipped-by-last-row": ("A tile is skipped by its last row's window", r"does not read"),
    "padding-leaks": ("One padded key is read past 512", r"reads key [\d,]+, which"),
    "offset-off-by-one": (
        "With fewer queries than keys, past 1,024, the diagonal is one low",
        r"not read key",
    ),
    "positions-in-half": ("Causality compares positions in float16", r"row [\d,]+.* reads key"),
    "dq-3-percent": ("dq is 3% too large", r"query is 1\.0[23]\d* times"),
    "dk-3-percent": ("dk is 3% too small", r"keys is 0\.9[67]\d* times"),
    "backward-cap-slope": ("The backward pass leaves out the softcap's slope", r"only with .*softcap"),
    "backward-window-wider": ("The backward pass's window is one too wide", r"backward pass, row|window of"),
    "backward-diagonal-late": (
        "Past row 1,024 the backward pass loses the diagonal",
        r"backward pass, row|1,025",
    ),
    "backward-padding": (
        "Past 512 keys the backward pass reads one padded key",
        r"backward pass, row|padding",
    ),
    "dq-tail-dropped": ("dq leaves out a partial last tile past 1,024 keys", r"starts at .*1,0\d\d"),
    "dv-tail-dropped": ("dv leaves out a partial last tile of rows past 512", r"backward pass, row|513"),
    "row-sum-short": ("The row sum of dO x O stops at channel 120", r"only with .*D = "),
    "dk-group-short": ("Past 512 keys, dk lacks the last head of each group", r"grouped heads|513"),
}
BACKWARD = [*FAULTS][[*FAULTS].index("dq-3-percent") :]


class Tiles:
    """The scores of one call, a tile at a time."""

    def __init__(self, q, k, v, lengths, causal, window, softcap, fault):
        self.dtype, self.fault, self.group = q.dtype, fault, q.size(1) // k.size(1)
        self.T, self.S, width = q.size(2), k.size(2), q.size(3)
        self.q = q.float()
        self.k, self.v = (x.float().repeat_interleave(self.group, 1) for x in (k, v))
        self.lengths, self.causal, self.window, self.cap = lengths, causal, window, softcap
        self.is_split = self.T <= FEW and self.S > SPLIT
        self.scale = (width + -width % 32 * (fault == "scale-of-padded-width")) ** -0.5
        self.scale *= {
            "scale-2-percent": 1.02,
            "log2e-short": 1.4 * math.log(2),
            "scale-when-long": 0.97 if self.S > 2048 else 1,
        }.get(fault, 1)
        if fault == "cap-too-large" and softcap:
            self.cap *= 1.1
        if (fault, True) in (
            ("cap-dropped-in-decoding", self.is_split),
            ("cap-dropped-when-long", self.S > 1024),
        ):
            self.cap = None
        if fault == "window-dropped-in-decoding" and self.is_split:
            self.window = None
        if fault == "last-channels-dropped":
            self.q = self.q * (torch.arange(width) < 124)
        if fault == "stale-value" and self.S > 1024:
            self.v[:, :, 1024] = self.v[:, :, 1023]
        if fault == "wrong-head-late" and self.S > 1024:
            self.k[:, :, -1] = self.k[:, :1, -1].clone()

    def rounded(self, x):
        return x.to(self.dtype).float()

    def hidden(self, rows, keys, backward):
        """[B, 1, rows, keys], or what broadcasts to it. None hides nothing."""
        fault, window, S = self.fault, self.window, self.S
        row, key = torch.arange(rows.start, rows.stop)[:, None], torch.arange(keys.start, keys.stop)
        own = row + S - self.T - int(fault == "offset-off-by-one" and self.T < S > 1024)
        hides = []
        if self.causal and keys.stop + 4 > own[0]:
            last = own + ((row == 2048) & (fault == "one-row-sees-next"))
            if backward and fault == "backward-diagonal-late":
                last = own - (row >= 1024).long()
            hides.append(key.half() > own.half() if fault == "positions-in-half" else key > last)
        if window:
            left = window + (fault == "wide-window-off-by-one" and window > 64)
            first = own + 1 - left - int(backward and fault == "backward-window-wider")
            if fault == "window-by-tiles":
                first = torch.where(row > 1024, first // 8 * 8, first)
            if fault == "tile-skipped-by-last-row" and window > 64:
                first = first.clamp(min=int(first[-1]) // KEYS * KEYS).minimum(own)
            hides += [key < first, key >= own + window - int(fault == "window-right-short" and window > 64)]
        leaks = fault == "padding-leaks" or (backward and fault == "backward-padding")
        if keys.stop > self.lengths.min():
            hides.append(key >= (self.lengths + (self.lengths > 512) * leaks)[:, None, None, None])
        lost = {
            "last-key-lost": S - 1 if S > 4096 else None,
            "key-2048-lost": 2048,
            "one-row-loses-a-key": 700,
        }.get(fault)
        if lost is not None and keys.start <= lost < keys.stop:
            hides.append((key == lost) & ((row == 1337) | (fault != "one-row-loses-a-key")))
        if fault == "short-tail-dropped" and S > 2048 and S % KEYS < 8 and keys.stop == S:
            hides.append(key >= S - S % KEYS)
        return functools.reduce(torch.logical_or, hides) if hides else None

    def of(self, rows, start=0, stop=None, backward=False):
        """Each tile that these rows read: its keys, its masked scores, and the softcap's slope."""
        first, last, stop = (
            rows.start + self.S - self.T,
            rows.stop + self.S - self.T,
            min(stop or self.S, self.S),
        )
        for at in range(start, stop, KEYS):
            keys, reach = slice(at, min(at + KEYS, stop)), (self.window or self.S + self.T) + 8
            if keys.stop < first - reach or at > last + (8 if self.causal else reach):
                continue
            scores, slope = (self.q[:, :, rows] @ self.k[:, :, keys].mT).mul_(self.scale), 1
            if self.cap:
                squashed = scores.div_(self.cap).tanh_()
                scores, slope = squashed * self.cap, 1 - squashed**2 if backward else 1
            if self.fault == "scores-clamped":
                scores.clamp_(max=20)
            if self.fault == "key-counted-twice" and at == 1024:
                scores[..., 0] += math.log(2)
            if (hidden := self.hidden(rows, keys, backward)) is not None:
                scores.masked_fill_(hidden, -math.inf)
            yield keys, scores, slope

    def row_tiles(self):
        return [slice(at, min(at + ROWS, self.T)) for at in range(0, self.T, ROWS)]


def online_softmax(tiles, rows, start=0, stop=None):
    """The context and the log-sum-exp of some rows, over some keys."""
    top = torch.full((*tiles.q[:, :, rows].shape[:3], 1), -1e30)
    total, read = torch.zeros_like(top), top.new_zeros((*top.shape[:3], tiles.v.size(3)))
    for keys, scores, _ in tiles.of(rows, start, stop):
        old, top = top, top.maximum(scores.amax(-1, keepdim=True))
        terms, rescale = scores.sub_(top).exp_(), (old - top).exp()
        total = total * rescale + terms.sum(-1, keepdim=True)
        if tiles.fault == "filler-counted" and keys.stop == tiles.S > 1024 and not tiles.causal:
            total += -tiles.S % 64 * (-top).clamp(max=80).exp()
        if tiles.fault == "lazy-rescale":
            rescale = torch.where(top - old < 0.1, 1, rescale)
        read = read * rescale + tiles.rounded(terms) @ tiles.v[:, :, keys]
    return read / total.clamp(min=1e-30), top + total.log()


def by_splits(tiles, rows):
    starts = range(0, tiles.S, SPLIT)
    parts, sums = map(
        torch.stack, zip(*(online_softmax(tiles, rows, at, at + SPLIT) for at in starts), strict=True)
    )
    logits = sums / math.log(2) if tiles.fault == "merge-base" else sums
    if tiles.fault == "merge-unweighted":
        sizes = torch.tensor([min(SPLIT, tiles.S - at) for at in starts]).log().view(-1, 1, 1, 1, 1)
        logits = torch.where(sums.isfinite(), sizes, sums)
    return (logits.softmax(0).nan_to_num() * parts).sum(0), sums.logsumexp(0)


class Kernel(torch.autograd.Function):
    """Keeps the context and the log-sum-exp, and computes the weights again for the gradients."""

    @staticmethod
    def forward(ctx, q, k, v, *settings):
        tiles = Tiles(q, k, v, *settings)
        done = [(by_splits if tiles.is_split else online_softmax)(tiles, rows) for rows in tiles.row_tiles()]
        context, sums = (torch.cat(each, 2) for each in zip(*done, strict=True))
        ctx.tiles, ctx.sums, ctx.context = tiles, sums.nan_to_num(neginf=0), tiles.rounded(context)
        return context.to(q.dtype)

    @staticmethod
    def backward(ctx, fed):
        tiles, fault, fed = ctx.tiles, ctx.tiles.fault, fed.float()
        dq, dk, dv = (torch.zeros_like(x) for x in (tiles.q, tiles.k, tiles.v))
        row_sums = (fed * ctx.context)[..., : 120 if fault == "row-sum-short" else None].sum(-1, keepdim=True)
        for rows in tiles.row_tiles():
            for keys, scores, slope in tiles.of(rows, backward=True):
                weights = scores.sub_(ctx.sums[:, :, rows]).exp_()
                d_scores = (fed[:, :, rows] @ tiles.v[:, :, keys].mT).sub_(row_sums[:, :, rows]).mul_(weights)
                d_scores = tiles.rounded(d_scores if fault == "backward-cap-slope" else d_scores * slope)
                if not (fault == "dq-tail-dropped" and keys.start >= 1024 and keys.stop % KEYS):
                    dq[:, :, rows] += d_scores @ tiles.k[:, :, keys]
                if not (fault == "dv-tail-dropped" and rows.start >= 512 and rows.stop % ROWS):
                    dv[:, :, keys] += tiles.rounded(weights).mT @ fed[:, :, rows]
                dk[:, :, keys] += d_scores.mT @ tiles.q[:, :, rows]
        dq *= tiles.scale * (1.03 if fault == "dq-3-percent" else 1)
        dk *= tiles.scale * (0.97 if fault == "dk-3-percent" else 1)
        dk, dv = (x.unflatten(1, (-1, tiles.group)) for x in (dk, dv))
        if fault == "dk-group-short" and tiles.S > 512 and tiles.group > 1:
            dk = dk[:, :, :-1]
        return *(x.to(tiles.dtype) for x in (dq, dk.sum(2), dv.sum(2))), *[None] * 5


def attend(q, k, v, lengths, causal, window, softcap, fault=None):
    """[B, heads, length, width]. The last query stands at the last key."""
    return Kernel.apply(q, k, v, lengths, causal, window, softcap, fault)
