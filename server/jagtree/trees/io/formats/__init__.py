"""Import and export: Paddle, XDL, TorchEasyRec and Parquet."""
