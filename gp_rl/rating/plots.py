"""An episode's observations and actions over time, where the environment cannot show it."""

import io
from collections.abc import Sequence
from urllib.parse import unquote

import numpy as np

from gp_rl.episodes import Episode
from gp_rl.rewards.episode_files import to_bytes

MOST_ROWS, MOST_MARKERS = 8, 50
COLOURS = {"observations": "#2563c9", "actions": "#c26a12"}


def plots_of(episodes: Sequence[Episode]) -> list[bytes]:
    """A PNG of each. They share their axes' ranges, or a small wobble would look like a large."""
    from matplotlib.figure import Figure  # slow, and most environments render

    rows, images = _rows([_arrays(episode) for episode in episodes]), []
    for side in range(len(episodes)):
        figure = Figure((5, max(3.75, 0.7 * len(rows))), dpi=150, layout="constrained")
        axes = figure.subplots(len(rows), sharex=True, squeeze=False)[:, 0]
        for axis, (name, sides) in zip(axes, rows.items(), strict=True):
            values, both = sides[side], np.concatenate(sides)
            low, span = both.min(0), np.ptp(both, axis=0)
            if values.shape[1] == 1:
                marker = "." if len(both) <= MOST_MARKERS * len(sides) else ""
                axis.plot(values, marker=marker, color=COLOURS[name.split()[0]])
                margin = 0.1 * (span[0] or 1)
                axis.set_ylim(low[0] - margin, low[0] + span[0] + margin)
            else:
                shades = (values - low) / np.where(span, span, 1)
                axis.imshow(shades.T, aspect="auto", vmin=0, vmax=1, interpolation="nearest")
            axis.set_title(name, loc="left", fontsize=9, pad=2, parse_math=False)
            axis.tick_params(labelsize=8)
            axis.spines[["top", "right"]].set_visible(False)
        axes[-1].set(xlabel="step", xlim=(-0.5, max(map(len, episodes)) + 0.5))
        axes[-1].locator_params("x", integer=True)
        figure.savefig(image := io.BytesIO(), format="png")
        images.append(image.getvalue())
    return images


def _arrays(episode: Episode) -> dict[str, np.ndarray]:
    """Each of shape (steps, columns), by its name in the episode's archive."""
    with np.load(io.BytesIO(to_bytes(episode))) as archive:
        names = [name for name in archive if name.startswith("observations")] + ["actions"]
        arrays = {unquote(name.replace("/", " ")): archive[name] for name in names}
    return {name: array.reshape(len(array), -1).astype(float) for name, array in arrays.items()}


def _rows(sides: list[dict[str, np.ndarray]]) -> dict[str, list[np.ndarray]]:
    """A line for each column. Of many, the observations and then the actions become a heat map."""
    rows: dict[str, list[np.ndarray]] = {}
    for group in COLOURS:
        arrays = {name: [s[name] for s in sides] for name in sides[0] if name.startswith(group)}
        if sum(both[0].shape[1] for both in arrays.values()) > MOST_ROWS:
            rows[group] = [np.hstack(side) for side in zip(*arrays.values(), strict=True)]
            continue
        for name, both in arrays.items():
            for column in range(width := both[0].shape[1]):
                rows[name + f" [{column}]" * (width > 1)] = [side[:, [column]] for side in both]
    return rows
