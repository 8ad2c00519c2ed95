import json

from pan_ros.cli import main

FAST_FLAGS = ["--device", "reference", "--image-size", "256"]


def run_pan(*arguments):
    return main(list(map(str, arguments)))


def run_eval(output_directory, *arguments):
    """Run `pan eval`, and return its JSON summary."""
    assert run_pan("eval", *arguments, *FAST_FLAGS, "--json", output_directory / "summary.json") == 0
    return json.loads((output_directory / "summary.json").read_text())
