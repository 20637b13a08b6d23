"""A MovieLens download, split in time: each user's latest ratings are held out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow
from pyarrow import csv

from jagtree.client import InvalidArgumentError, Ragged, Strings
from jagtree.trees import read_items

HELD_OUT = 5
_RATING_COLUMNS = ["userId", "movieId", "timestamp"]


@dataclass(frozen=True)
class MovieLens:
    movies: np.ndarray
    genres: Strings
    seen: Ragged
    """Each user's training movies, oldest first. Any rating counts as a viewing."""
    held_out: np.ndarray
    """[users, HELD_OUT] The movies that came after. Only the evaluation reads them."""

    @property
    def popularity(self):
        """Training ratings of each of `movies`."""
        ascending = np.sort(self.seen.values)
        return ascending.searchsorted(self.movies, "right") - ascending.searchsorted(self.movies)


def load(folder, seed):
    for name in ("movies.csv", "ratings.csv"):
        if not (folder / name).is_file():
            raise InvalidArgumentError(f"{folder} has no {name}; expected a MovieLens download")
    catalog = read_items(folder / "movies.csv", id="movieId", columns=["genres"])
    types = dict.fromkeys(_RATING_COLUMNS, pyarrow.int64())
    options = csv.ConvertOptions(
        include_columns=_RATING_COLUMNS, column_types=types, null_values=[]
    )
    try:
        ratings = csv.read_csv(folder / "ratings.csv", convert_options=options)
    except pyarrow.ArrowException as error:
        raise InvalidArgumentError(f"ratings.csv: {error}") from None
    users, movies, times = (column.to_numpy() for column in ratings.columns)

    # Many ratings share a second, and the file's order among those, by id, would be a clue.
    ties = np.random.default_rng(seed).random(len(users))
    in_order = movies[np.lexsort((ties, times, users))]
    counts = np.unique(users, return_counts=True)[1]
    timelines = [row for row in np.split(in_order, counts.cumsum()[:-1]) if len(row) > HELD_OUT + 1]
    if not timelines:
        raise InvalidArgumentError(f"no user has the {HELD_OUT + 2} ratings that it takes")
    seen = Ragged.from_lists([row[:-HELD_OUT].tolist() for row in timelines])
    held_out = np.array([row[-HELD_OUT:] for row in timelines])
    return MovieLens(catalog.ids, catalog.columns["genres"], seen, held_out)


class Batch(NamedTuple):
    step: tuple[int, int]
    movies: np.ndarray
    pasts: Ragged
    """For each movie, all that its user saw before it."""


def batches(seen, size, seed, epoch):
    """Every training rating but each user's first, shuffled."""
    rng = np.random.default_rng([seed, epoch])
    starts = np.repeat(seen.offsets[0][:-1], seen.lengths)
    targets = rng.permutation(np.flatnonzero(np.arange(len(starts)) > starts))
    for number, first in enumerate(range(0, len(targets), size)):
        chosen = targets[first : first + size]
        pasts = [seen.values[starts[target] : target] for target in chosen]
        offsets = np.r_[0, np.cumsum(chosen - starts[chosen])]
        yield Batch((epoch, number), seen.values[chosen], Ragged(np.concatenate(pasts), offsets))
