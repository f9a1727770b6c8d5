"""Download a model of any kind, and convert it if it is a checkpoint, so that it works offline."""

import argparse

from ortgen._errors import ArgumentError
from ortgen.cli import options, terminal
from ortgen.config.encoder_decoders import other_graphs
from ortgen.config.vision import vision_graphs
from ortgen.loading.encoders import find_encoder, is_encoder
from ortgen.loading.locate import find_plain_graph, resolve
from ortgen.loading.weights import describe_weights
from ortgen.model.encoders import COMPANIONS
from ortgen.model.voice_detector import DEFAULT_DETECTOR
from ortgen.sources.folder import ModelFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a hub name, a URL, a checkpoint folder or a GGUF file")
    add("--precision", help=options.PRECISION_HELP)
    add("--device", help=options.TARGET_HELP)
    add("--tokenizer", metavar="NAME", help="a hub name to fetch too, for a graph that comes without one")


def main(args: argparse.Namespace) -> None:
    if args.model == DEFAULT_DETECTOR:
        if args.precision or args.device or args.tokenizer:
            raise ArgumentError("the voice detector takes no --precision, --device or --tokenizer")
        path = find_plain_graph(args.model)
        folder, graphs = ModelFolder(path.parent), [path.name]
    elif is_encoder(args.model, args.precision, COMPANIONS, args.device):
        folder, graph = find_encoder(args.model, args.precision, COMPANIONS, args.device)
        graphs = [graph]
    else:
        files = resolve(args.model, precision=args.precision, device=args.device, tokenizer=args.tokenizer)
        folder, graphs = files.folder, [files.config["model"]["decoder"]["filename"]]
        graphs += (other_graphs(files.config) | vision_graphs(files.config)).values()
    weights = describe_weights(folder, graphs)
    terminal.note(f"{args.model} is ready ({weights}).")
    print(folder)
