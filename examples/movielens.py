"""The whole TDM job on MovieLens: build a tree, train, re-cluster, swap, train again, retrieve.

python examples/movielens.py ml-latest-small
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from movielens_data import HELD_OUT, batches, load
from movielens_model import HISTORY, PADDING, Model
from rich.console import Console
from rich.progress import track
from rich.table import Table

from jagtree.client import JagtreeError, RaggedClient, TDMClient
from jagtree.server.local import LocalServer
from jagtree.trees import Store, build_by_category, recluster

BRANCHING = 4
BATCH = 256
NEGATIVES, LEAF_NEGATIVES = 24, 96
KS = (5, 10, 20, 50)
USERS_AT_ONCE = 64


def histories(tdm, ops, pasts):
    """[rows, HISTORY] The leaves of each row's latest movies."""
    latest = ops.cutoff(pasts.to("cpu"), keep=HISTORY, drop="left").kept
    leaves = tdm.ancestors(latest, layers=[len(tdm.info().layer_sizes) - 1]).nodes
    return ops.to_dense(leaves, HISTORY, fill=PADDING, pad="left")[..., 0]


def train(model, tdm, ops, data, epochs):
    *inner, leaves = tdm.info().layer_sizes
    negatives = [*(min(NEGATIVES, size - 1) for size in inner), min(LEAF_NEGATIVES, leaves - 1)]
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(epochs))
    steps = -(-(len(data.seen.values) - len(data.seen)) // BATCH)
    progress = {"transient": True, "disable": not sys.stdout.isatty()}
    model.train()
    for epoch in epochs:
        sampled = tdm.prefetch(
            batches(data.seen, BATCH, tdm.seed, epoch),
            negatives=negatives,
            arguments=lambda batch: {"items": torch.from_numpy(batch.movies), "step": batch.step},
        )
        losses = []
        for batch, sample in track(sampled, f"epoch {epoch + 1}", steps, **progress):
            loss = model.loss(histories(tdm, ops, batch.pasts), sample)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        schedule.step()
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f}", flush=True)


def best_unseen(scores, movies, seen):
    """[users, k] From scores `[users, movies]`; -1 where a user has seen all the rest."""
    scores = np.where([np.isin(movies, row) for row in seen.to_lists()], -np.inf, scores)
    order = np.argsort(-scores, axis=1, kind="stable")[:, : max(KS)]
    return np.where(np.take_along_axis(scores, order, 1) > -np.inf, movies[order], -1)


def recalls(data, recommend):
    """[users, KS] The share of each user's held-out movies among the first k recommended."""
    groups = range(0, len(data.seen), USERS_AT_ONCE)
    found = np.concatenate([recommend(data.seen[at : at + USERS_AT_ONCE]) for at in groups])
    hits = (found[:, :, None] == data.held_out[:, None]).any(2)
    return np.stack([hits[:, :k].sum(1) / HELD_OUT for k in KS], 1)


@torch.no_grad()
def evaluate(model, tdm, ops, data, beam):
    leaves = tdm.ancestors(torch.tensor(data.movies)).nodes[:, -1]

    def by_beam(seen):
        found = tdm.search(model, histories(tdm, ops, seen), beam, max(KS), exclude=seen)
        return found.items.where(found.mask, -1).numpy()

    def exhaustively(seen):
        history = histories(tdm, ops, seen)
        scores = [model(history, some.expand(len(seen), -1)) for some in leaves.split(1024)]
        return best_unseen(torch.cat(scores, 1).numpy(), data.movies, seen)

    model.eval()
    return {f"beam {beam}": recalls(data, by_beam), "exhaustive": recalls(data, exhaustively)}


def swap(store, tdm, tree):
    """Publishes the re-clustered tree, and moves the client to it."""
    old = tdm.version
    tdm.move_to(store.publish(tdm.name, tree, replaces=old, renumber=True))
    print(f"swapped version {old} for {tdm.version}")


def run(data, store, address, options):
    """Each method's recalls, by name."""
    popularity = data.popularity
    results = {
        "most popular": recalls(data, lambda seen: best_unseen(popularity, data.movies, seen))
    }
    with TDMClient(address, seed=options.seed) as tdm, RaggedClient(address) as ops:
        model = Model(tdm.info().table_size)
        for stage, name in enumerate(["genre tree", "learned tree"]):
            if stage:
                tree = tdm.tree()
                learned = model.nodes.detach().numpy()[tree.node_ids[tree.item_leaves]]
                reclustered = recluster(tree, learned, branching=BRANCHING, seed=options.seed)
                swap(store, tdm, reclustered.tree)
                model.move_to(reclustered)
            train(
                model, tdm, ops, data, range(stage * options.epochs, (stage + 1) * options.epochs)
            )
            for method, recall in evaluate(model, tdm, ops, data, options.beam).items():
                results[f"{name}, {method}"] = recall
    return results


def report(results, plot):
    table = Table("method", *(f"recall@{k}" for k in KS), caption="mean ± standard error")
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(results)
    colours = ["#999999", "#0072b2", "#8ecae6", "#d55e00", "#f4b183"]
    for at, ((name, recall), colour) in enumerate(zip(results.items(), colours)):
        means, errors = recall.mean(0), recall.std(0) / len(recall) ** 0.5
        table.add_row(name, *(f"{mean:.3f} ± {error:.3f}" for mean, error in zip(means, errors)))
        places = np.arange(len(KS)) + (at - (len(results) - 1) / 2) * width
        axes.bar(places, means, width, yerr=errors, label=name, color=colour)
    axes.set_xticks(range(len(KS)), [f"recall@{k}" for k in KS])
    axes.set_title(f"MovieLens: each user's latest {HELD_OUT} ratings, held out")
    axes.set_ylabel(f"mean over {len(recall)} users, ± standard error")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    Console(width=100).print(table)
    figure.savefig(plot, dpi=100)
    print(f"the plot is in {plot}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds movies.csv and ratings.csv")
    parser.add_argument("--epochs", type=int, default=5, help="on each of the two trees")
    parser.add_argument("--beam", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("movielens.png"))
    options = parser.parse_args()
    if min(options.epochs, options.beam) < 1 or options.seed < 0:
        parser.error("--epochs and --beam must be 1 or more, and --seed 0 or more")
    if not options.plot.parent.is_dir():
        parser.error(f"--plot is in {options.plot.parent}, which is not a folder")

    torch.manual_seed(options.seed)
    torch.set_num_threads(1)  # the model is small, and the server needs a core
    data = load(options.folder, options.seed)
    tree = build_by_category(data.movies, data.genres, branching=BRANCHING)
    print(f"{len(data.seen)} users, {len(data.seen.values):,} training ratings, {tree}")
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        store.publish("movies", tree)
        with LocalServer("--trees", folder, "--device", "cpu", "--poll-seconds", "0.2") as server:
            results = run(data, store, server.address, options)
    report(results, options.plot)


if __name__ == "__main__":
    try:
        main()
    except JagtreeError as error:
        sys.exit(f"error: {error}")
