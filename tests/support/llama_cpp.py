"""Runs llama.cpp's own converter on several checkpoints: llama_cpp.py SOURCE FOLDER...

It is a process of its own, as the converter brings its own version of the gguf package.
"""

import sys
import traceback
from pathlib import Path


def main(source, *folders):
    sys.path[:0] = [source, f"{source}/gguf-py"]
    import gguf
    from conversion import ModelBase, ModelType, TextModel, get_model_architecture, get_model_class

    TextModel.get_vocab_base_pre = lambda *_: "gpt-2"  # It knows only published tokenizers, by a hash.
    forms = {"F32": gguf.LlamaFileType.ALL_F32, "Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0}
    for folder in map(Path, folders):
        for tag, form in forms.items():
            try:
                kind = get_model_class(get_model_architecture(ModelBase.load_hparams(folder, False), ModelType.TEXT))
                # The second file also has the fused tensors that the converter can write.
                fuses_experts = gguf.MODEL_TENSOR.FFN_GATE_UP_EXP in gguf.MODEL_TENSORS[kind.model_arch]
                fused = {} if tag == "F32" else {"fuse_qkv": True, "fuse_gate_up_exps": fuses_experts}
                model = kind(folder, form, folder.with_name(f"{tag}.gguf"), eager=True, **fused)
                model.set_vocab = model._set_vocab_gpt2
                model.write()
            except Exception:
                folder.with_name("error.txt").write_text(traceback.format_exc(), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
