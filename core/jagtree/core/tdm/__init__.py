"""The arguments and results of the calls on a tree, shared by the library and the clients."""
