"""The tower of Qwen3-VL and Qwen3.5, which takes one image of any size."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir

from ortgen.config.image_processing import Patches, Preprocessing
from ortgen.config.settings import Settings
from ortgen.convert.architecture import Architecture
from ortgen.convert.decoder.parts import ImageInput
from ortgen.convert.operators import activate, multiply
from ortgen.convert.vision.tower import FEATURES, PIXELS, Stack, Tower, TowerBlocks

_GRID = "image_grid_thw"
_DEFAULTS = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "out_hidden_size": 3584}
_DEFAULTS |= {"num_position_embeddings": 2304, "patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2}


class Qwen3Tower(Tower):
    """Some early layers give features too (DeepStack). They follow the main ones in each row."""

    prefixes, telltale, inputs = ("model.visual.", "visual."), "patch_embed.proj.weight", (PIXELS, _GRID)
    default_placeholder = 151655
    default_taps: ClassVar[tuple[int, ...] | None] = (8, 16, 24)
    default_sections: ClassVar = (24, 20, 20)

    def __init__(self, config: Settings, text: Architecture, steps: Preprocessing) -> None:
        super().__init__(config, text, steps)
        assert isinstance(steps.cutting, Patches)
        vision, self._patches = config.section("vision_config").with_defaults(_DEFAULTS), steps.cutting
        self.stack = Stack.read(vision.without({"layer_norm_eps"}), "depth", "num_heads")
        sizes = [vision.count(key) for key in ("patch_size", "spatial_merge_size", "temporal_patch_size")]
        if sizes != [self._patches.patch, self._patches.merge, self._patches.frames]:
            config.refuse("the tower's sizes of patches are not those of the image processor")
        if vision.count("out_hidden_size") != text.hidden_size or self.stack.width // self.stack.heads % 4:
            config.refuse("the tower must have heads of a multiple of 4, and the text model's width as out_hidden_size")
        self._trained_across = math.isqrt(vision.count("num_position_embeddings"))
        self._theta = vision.section("rope_parameters").number("rope_theta", 1e4)
        listed = vision.indices("deepstack_visual_indexes")
        self._taps = [] if self.default_taps is None else list(self.default_taps) if listed is None else listed
        self._sections = self._read_sections()

    def decoder_input(self) -> ImageInput:
        return ImageInput(len({tap for tap in self._taps if 0 <= tap < self.stack.layers}), self._sections)

    def genai_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        keys = ("video_token_id", "vision_start_token_id")
        ids = {key: self.config.count(key, least=0) for key in keys if self.config.get(key) is not None}
        sizes = {"patch_size": self._patches.patch, "spatial_merge_size": self._patches.merge}
        return ids | {"image_token_id": self.placeholder}, sizes

    def write(self, blocks: TowerBlocks, advance: Callable[[], None]) -> None:
        graph, stack = blocks.graph, self.stack
        x, cos, sin = self._embed(blocks)
        features = []
        for layer in range(stack.layers):
            name = f"blocks.{layer}"
            queries, keys, values = self._project_heads(blocks, f"{name}.attn.qkv", blocks.norm(f"{name}.norm1", x))
            rotated = [self._rotate(blocks, f"{name}.{part}", y, cos, sin) for part, y in (("q", queries), ("k", keys))]
            (mixed,) = blocks.attend(name, [*rotated, values], stack.heads)
            x = graph.node("Add", f"{name}.attn", x, blocks.linear(f"{name}.attn.proj", mixed))
            mlp = (f"{name}.mlp.linear_fc1", f"{name}.mlp.linear_fc2")
            added = blocks.mlp(*mlp, blocks.norm(f"{name}.norm2", x), stack.mlp_size, stack.activation)
            x = graph.node("Add", f"{name}.mlp", x, added)
            if layer in self._taps:
                features.append(
                    self._merge(blocks, f"deepstack_merger_list.{self._taps.index(layer)}", x, late_norm=True)
                )
            advance()
        features.insert(0, self._merge(blocks, "merger", x, late_norm=False))
        width = len(features) * self.text.hidden_size
        graph.output(graph.node("Concat", "features", *features, axis=-1), FEATURES, blocks.dtype, ["tokens", width])

    def _read_sections(self) -> tuple[int, int, int]:
        """How many of the text model's frequencies turn with time, height and width. They take turns at first."""
        config, rotary = self.text.config, self.text.attentions[0].rotary
        rope = config.section("rope_scaling").with_defaults(config.section("rope_parameters").values)
        given = self.default_sections if rope.get("mrope_section") is None else rope.numbers("mrope_section", 3)
        pairs = len(rotary.frequencies) if rotary else 0
        height, width = (len(range(axis, min(3 * int(given[axis]), pairs), 3)) for axis in (1, 2))
        return pairs - height - width, height, width

    def _embed(self, blocks: TowerBlocks) -> list[ir.Value]:
        """The patches' embeddings, and the cosines and sines for all their heads, each [1, patches, width]."""
        graph, width, name = blocks.graph, self.stack.width, "patch_embed.proj"
        shape = (3, self._patches.frames, self._patches.patch, self._patches.patch)
        pixels = graph.input(PIXELS, blocks.dtype, ["patches", math.prod(shape)])
        grid = graph.node("Reshape", "grid", graph.input(_GRID, np.int64, [1, 3]), graph.constant([3]))
        sides = [graph.node("Gather", f"grid.{axis}", grid, graph.constant([axis])) for axis in (1, 2)]
        x = multiply(graph, name, pixels, blocks.read(f"{name}.weight", width, *shape).reshape(width, -1), blocks.dtype)
        x = graph.node("Add", name, x, blocks.weight(f"{name}.bias", width))
        x = graph.node("Add", "positions", x, self._positions(blocks, sides))
        angles, heads = self._angles(blocks, sides), self.stack.heads
        factors = [
            graph.node("Tile", op, graph.node(op, "angles", angles), graph.constant([1, 1, 2 * heads]))
            for op in ("Cos", "Sin")
        ]
        signs = np.tile(np.repeat([-1, 1], width // heads // 2), heads)
        factors[1] = graph.node("Mul", "Sin", factors[1], graph.weight("signs", signs, np.float32))
        factors = [graph.cast(f"factor.{index}", item, blocks.dtype) for index, item in enumerate(factors)]
        # The compiler may combine them row by row only if it knows that all have the same rows.
        return [graph.declare(value, blocks.dtype, [1, "patches", width]) for value in (x, *factors)]

    def _positions(self, blocks: TowerBlocks, sides: list[ir.Value]) -> ir.Value:
        """The trained square of embeddings, stretched over the image, in the order of the patches."""
        graph, width, across, merge = blocks.graph, self.stack.width, self._trained_across, self._patches.merge
        table = blocks.read("pos_embed.weight", across**2, width).T.reshape(1, width, across, across)
        sizes = graph.node("Concat", "positions.sizes", graph.constant([1, width]), *sides, axis=0)
        inputs = (graph.weight("pos_embed.weight", table, blocks.dtype), None, None, sizes)
        x = graph.node("Resize", "positions", *inputs, mode="linear", coordinate_transformation_mode="align_corners")
        cell_rows = graph.node("Div", "positions", sides[0], graph.constant([merge]))
        parts = (graph.constant([width]), cell_rows, graph.constant([merge, -1, merge]))
        x = graph.node("Reshape", "positions.cells", x, graph.node("Concat", "positions.cells", *parts, axis=0))
        x = graph.node("Transpose", "positions", x, perm=[1, 3, 2, 4, 0])
        return graph.node("Reshape", "positions", x, graph.constant([1, -1, width]))

    def _angles(self, blocks: TowerBlocks, sides: list[ir.Value]) -> ir.Value:
        """[1, patches, head size / 2]: the first half turn with a patch's row, and the rest with its column."""
        graph, merge, quarter = blocks.graph, self._patches.merge, self.stack.width // self.stack.heads // 4
        frequencies = 1 / np.float32(self._theta) ** (np.arange(quarter, dtype=np.float32) / np.float32(quarter))
        terms = []
        for axis, shape in enumerate(([-1, 1, merge, 1, 1], [1, -1, 1, merge, 1])):
            name = f"angles.{axis}"
            lines = graph.arange(name, graph.constant(0), graph.node("Squeeze", name, sides[axis]))
            lines = graph.node("Reshape", name, graph.cast(name, lines, np.float32), graph.constant(shape))
            own = np.pad(frequencies, (axis * quarter, (1 - axis) * quarter))
            terms.append(graph.node("Mul", name, lines, graph.weight(f"{name}.frequencies", own, np.float32)))
        return graph.node(
            "Reshape", "angles", graph.node("Add", "angles", *terms), graph.constant([1, -1, 2 * quarter])
        )

    def _project_heads(self, blocks: TowerBlocks, name: str, x: ir.Value) -> list[ir.Value]:
        graph, width = blocks.graph, self.stack.width
        packed = blocks.linear(name, x, outputs=3 * width)
        return graph.nodes("Split", name, [packed, graph.constant([width] * 3)], [True] * 3, axis=-1)

    def _rotate(self, blocks: TowerBlocks, name: str, x: ir.Value, cos: ir.Value, sin: ir.Value) -> ir.Value:
        graph = blocks.graph
        order = np.arange(self.stack.width).reshape(self.stack.heads, 2, -1)[:, ::-1].reshape(-1)
        swapped = graph.node("Gather", name, x, graph.weight(f"{name}.order", order, np.int32), axis=-1)
        turned = graph.node("Mul", f"{name}.sin", swapped, sin)
        return graph.node("Add", name, graph.node("Mul", f"{name}.cos", x, cos), turned)

    def _merge(self, blocks: TowerBlocks, name: str, x: ir.Value, *, late_norm: bool) -> ir.Value:
        """[tokens, the text model's width], from each cell's patches side by side."""
        graph, width = blocks.graph, self.stack.width * self._patches.merge**2
        x = graph.node("Reshape", name, x if late_norm else blocks.norm(f"{name}.norm", x), graph.constant([-1, width]))
        if late_norm:
            weights = [blocks.weight(f"{name}.norm.{kind}", width) for kind in ("weight", "bias")]
            x = graph.node("LayerNormalization", name, x, *weights, axis=-1, epsilon=self.stack.epsilon)
        x = activate(graph, name, blocks.linear(f"{name}.linear_fc1", x, outputs=width, inputs=width), "gelu")
        return blocks.linear(f"{name}.linear_fc2", x, outputs=self.text.hidden_size, inputs=width)


class Qwen35Tower(Qwen3Tower):
    """It has no DeepStack, whatever its config lists."""

    default_placeholder, default_taps, default_sections = 248056, None, (11, 11, 10)
