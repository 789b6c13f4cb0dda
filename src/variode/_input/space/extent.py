"""Checks that positions span a tissue, and closes empty stretches that would set the field's scale."""

import numpy as np

from variode._arrays import Floats, Indices, split
from variode._input.columns.labels import Labels
from variode._input.space.neighbours import nearest, some_rows
from variode._notes import note

_LARGEST = 1e15  # squared distances of this size, and of its inverse, still fit in float32
_FEWEST_CELLS = 10  # a smaller sample may be the segments of one region of interest
_BINS = 8  # a wide gap leaves one of these empty
_NEIGHBOURS = 8
_WIDE_GAP = 2  # in widths of the tissue, as the next
_STRAY_GAP = 30
_STRAY_SHARE = 0.05  # more cells than this are another piece of tissue


def settle_extent(positions: Floats, rows: Indices, sections: Labels | None, source: str, *, narrow_gaps: bool) -> None:
    """Refuse positions that cannot carry a field. With `narrow_gaps`, move far pieces of a section nearer, in place."""
    for part in [rows] if sections is None else (rows[part] for part in split(sections.codes[rows])):
        where = source if sections is None else f"{source}, in {sections.names[sections.codes[part[0]]]!r},"
        axes = [np.take(axis, part) for axis in positions.T]
        ends = np.array([(axis.min(), axis.max()) for axis in axes])
        if np.abs(ends).max() > _LARGEST:
            raise ValueError(
                f"{where} has coordinates as large as {np.abs(ends).max():.3g}. If they stand for unknown positions, "
                "leave those cells out with mask_obs=; otherwise divide all coordinates by one number."
            )
        if len(part) < _FEWEST_CELLS:
            continue
        if np.ptp(ends, axis=1).max() < 1 / _LARGEST:
            raise ValueError(
                f"{where} puts all {len(part)} cells at one position, or within {1 / _LARGEST:g} of it, so there is "
                "no spatial test. Store the real positions there, or name their key with spatial_key=."
            )
        gapped = [number for number, axis in enumerate(axes) if narrow_gaps and _has_gap(axis, *ends[number])]
        if gapped and (width := _tissue_width(positions[some_rows(part, 1000)])):
            for number in gapped:
                positions[part, number] = _closed(axes[number], width, where)


def _has_gap(axis: Floats, low: float, high: float) -> bool:
    return high > low and not np.bincount(((axis - low) * (_BINS / (high - low))).astype(np.intp))[:_BINS].all()


def _tissue_width(positions: Floats) -> float:
    """Return the side of a square that would hold the cells at their typical density; 0 if most share a position."""
    distinct = np.unique(positions, axis=0)
    if len(distinct) <= _NEIGHBOURS:
        return 0.0
    reach = np.median(np.linalg.norm(distinct[nearest(distinct, _NEIGHBOURS)[:, -1]] - distinct, axis=1))
    return float(reach * np.sqrt(np.pi * len(distinct) / _NEIGHBOURS))


def _closed(axis: Floats, width: float, where: str) -> Floats:
    """Shrink the wide gaps along one axis until together they are as wide as the tissue."""
    ordered = np.sort(axis)
    gaps = np.diff(ordered)
    wide = np.flatnonzero(gaps > _WIDE_GAP * width)
    if not len(wide):
        return axis
    pieces = np.diff([0, *np.flatnonzero(gaps > _STRAY_GAP * width) + 1, len(axis)])
    if n_strays := pieces[pieces < _STRAY_SHARE * len(axis)].sum():
        raise ValueError(
            f"{where} puts {n_strays} cells over {_STRAY_GAP} widths of the tissue away from the others: one axis runs "
            f"from {ordered[0]:.3g} to {ordered[-1]:.3g}. Correct their positions, or leave them out with mask_obs=."
        )
    note(
        f"{where} has pieces of tissue that lie far apart. The test moves them closer, so that empty slide does not "
        "set the scale of the drift. If they are separate sections, name them in library_key=."
    )
    shifts = np.cumsum([0, *(gaps[wide] - width / len(wide))])
    return np.asarray(axis - shifts[np.searchsorted(ordered[wide], axis)])
