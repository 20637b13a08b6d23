from typer.testing import CliRunner

from jagtree.cli.app import make_app


def test_the_demo_makes_the_three_calls():
    result = CliRunner().invoke(make_app(), ["demo"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "layer  0  nodes [1 2]  labels [1 0]" in result.output
    assert "kept [[2, 3], [4], []]  dropped [1 0 0]  padded [0 1 2]" in result.output
    assert result.output.count(" ms") == 3
