"""Trees and items, to and from files."""
