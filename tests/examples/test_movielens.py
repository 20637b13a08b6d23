"""The MovieLens example, on a tiny download in which each user keeps to one genre."""

import re
import subprocess
import sys

import numpy as np
import pytest

from jagtree.client import InvalidArgumentError
from tests.shared import ROOT

GENRES, PER_GENRE, USERS, RATINGS = 8, 25, 100, 20


@pytest.fixture
def download(tmp_path):
    """Its last five rows for each user are that user's latest."""
    rng, movies = np.random.default_rng(0), range(GENRES * PER_GENRE)
    rows = [f'{movie + 1},"Film, The ({movie})",Genre {movie % GENRES}' for movie in movies]
    (tmp_path / "movies.csv").write_text("\n".join(["movieId,title,genres", *rows]))
    rows = [
        f"{user + 1},{pick * GENRES + user % GENRES + 1},4.0,{time}"
        for user in range(USERS)
        for time, pick in enumerate(rng.permutation(PER_GENRE)[:RATINGS])
    ]
    (tmp_path / "ratings.csv").write_text("\n".join(["userId,movieId,rating,timestamp", *rows]))
    return tmp_path


@pytest.fixture
def data_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return __import__("movielens_data")


def test_the_whole_job_learns_what_popularity_cannot(download):
    command = [sys.executable, ROOT / "examples" / "movielens.py", download, "--epochs", "3"]
    done = subprocess.run(command, cwd=download, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    assert re.search(r"swapped version (\w{16}) for (?!\1)", done.stdout)
    rows = [line.split("│")[1:-1] for line in done.stdout.splitlines() if "│" in line]
    recall = {name.strip(): [float(cell.split()[0]) for cell in cells] for name, *cells in rows}
    for tree in ("genre tree", "learned tree"):
        assert recall[f"{tree}, beam 200"] == recall[f"{tree}, exhaustive"]  # the beam holds all
        assert recall[f"{tree}, beam 200"][2] > 0.8 > 0.2 > recall["most popular"][2]
    assert (download / "movielens.png").read_bytes().startswith(b"\x89PNG")


def test_training_never_sees_a_held_out_rating(download, data_module):
    header, *lines = (download / "ratings.csv").read_text().splitlines()
    timelines = np.array([int(line.split(",")[1]) for line in lines]).reshape(USERS, RATINGS)
    (download / "ratings.csv").write_text("\n".join([header, *reversed(lines)]))
    data = data_module.load(download, seed=0)
    assert data.held_out.tolist() == timelines[:, -5:].tolist()
    assert data.popularity.tolist() == [(timelines[:, :-5] == movie).sum() for movie in data.movies]
    examples = [
        [*past, movie]
        for batch in data_module.batches(data.seen, 64, seed=0, epoch=0)
        for past, movie in zip(batch.pasts.to_lists(), batch.movies.tolist())
    ]
    assert sorted(examples) == sorted(
        row[:end] for row in timelines.tolist() for end in range(2, RATINGS - 4)
    )


@pytest.mark.parametrize(
    ("ratings", "message"),
    [
        (None, "has no ratings.csv"),
        ("user,movie\n1,2\n", "ratings.csv: .*userId"),
        ("userId,movieId,timestamp\n1,2,3\n", "no user has the 7 ratings"),
    ],
)
def test_a_bad_download_is_named(download, data_module, ratings, message):
    path = download / "ratings.csv"
    path.unlink() if ratings is None else path.write_text(ratings)
    with pytest.raises(InvalidArgumentError, match=message):
        data_module.load(download, seed=0)
