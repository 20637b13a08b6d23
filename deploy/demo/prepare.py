"""Gives the demo stack a tree and a token of its own. A second run keeps both."""

import os
import secrets
from pathlib import Path

import numpy as np

from jagtree.trees import Store, build_by_category

ITEMS, CATEGORIES = 100_000, 50

store = Store(os.environ["JAGTREE_TREES"])
if "demo" not in store.names():
    categories = np.random.default_rng(0).integers(0, CATEGORIES, ITEMS)
    version = store.publish("demo", build_by_category(np.arange(ITEMS), categories))
    print(f"published version {version} of the tree 'demo', with items 0 to {ITEMS - 1}")

token_file = Path(os.environ["JAGTREE_TOKEN_FILE"])
if not token_file.exists():
    token_file.touch(mode=0o600)
    token_file.write_text(secrets.token_urlsafe(32) + "\n")
    print(f"wrote a new token to {token_file}")
