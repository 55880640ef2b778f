"""Random choices of a walk, to stand in for the tuned ones. Any of them must give the right answer."""

import dataclasses

from rawguard.kernels.boxes import BoxShape
from rawguard.kernels.spans import lay_out_spans
from rawguard.kernels.tiles import TileShape, lay_out_tiles
from rawguard.kernels.tuning import Tiling, possible_walks


def random_tiling(rng, geometry):
    walks = possible_walks(geometry)
    walk = rng.choice([*walks, *walks[-2:], walks[-1]])  # the last are the rarest
    if walk == "short columns":
        return Tiling(walk, rng.choice((32, 256)), 1)
    bits = rng.choice((5, 5, 6, 7, 10 if geometry.results < 20 else 6))
    team_bits = rng.randint(0, bits if geometry.results < 300 else 2)
    if walk.endswith("rows") and team_bits > 5:
        bits = team_bits
    outer_bits = rng.randint(0, team_bits) if geometry.outer else 0
    splits = [rng.choice((1, 1, 1, 2, 3, 37 if geometry.results < 4 else 1)), rng.choice((1, 1, 2))]
    return Tiling(walk, 2 ** (bits - team_bits), 2 ** (team_bits - outer_bits), 2**outer_bits, *splits)


def random_spans(rng, geometry):
    spans = lay_out_spans(geometry, rng.choice((32, 64, 100)), rng.choice((2, 8, 25)))
    return spans and dataclasses.replace(spans, splits=rng.choice((1, 1, 3)))


def random_tiles(rng, geometry):
    size, results, blocks = (round(2 ** rng.uniform(*powers)) for powers in ((7, 13), (0, 10), (0, 4)))
    switches = (rng.random() < 0.5 for _ in range(3))
    shape = TileShape(rng.choice((32, 64, 100)), size, results, rng.choice((1, 8)), *switches)
    tiles = lay_out_tiles(geometry, shape, blocks)
    return tiles and dataclasses.replace(tiles, evicts_first=rng.random() < 0.5)


def random_box_shape(rng):
    elements, results = (round(2 ** rng.uniform(*powers)) for powers in ((3, 11.9), (0, 10)))
    return BoxShape(
        rng.choice((32, 96, 256)), elements, results, *(2 ** rng.uniform(-3, 8) for _ in range(3))
    )


FAMILIES = {"direct": random_tiling, "spans": random_spans, "tiles": random_tiles}


def random_choice(rng, geometry, families=tuple(FAMILIES)):
    """A walk of one of these families, or None if the layout has none."""
    walks = [walk for family in families if (walk := FAMILIES[family](rng, geometry))]
    return (rng.choice(walks), rng.random() < 0.2) if walks else None
