"""Writes smol/, which is SmolLM2-135M-Instruct, and tiny/ and tinydraft/: one weightless layer with its tokenizer."""

import json
import shutil
from pathlib import Path

from huggingface_hub import snapshot_download

WINDOW = 131072
TINY = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "num_hidden_layers": 1,
    "max_position_embeddings": WINDOW,
    "tie_word_embeddings": False,
}
COPIED = ("tokenizer.json", "special_tokens_map.json", "generation_config.json")


def main() -> None:
    smol = Path("smol")
    wanted = [*COPIED, "config.json", "tokenizer_config.json", "model.safetensors"]
    snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=smol, allow_patterns=wanted)
    config = json.loads((smol / "config.json").read_text()) | TINY
    tokenizer = json.loads((smol / "tokenizer_config.json").read_text()) | {"model_max_length": WINDOW}
    for folder, architecture in (Path("tiny"), "LlamaForCausalLM"), (Path("tinydraft"), "LlamaForCausalLMEagle"):
        folder.mkdir(exist_ok=True)
        for name in COPIED:
            shutil.copy(smol / name, folder)
        (folder / "config.json").write_text(json.dumps(config | {"architectures": [architecture]}))
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))


if __name__ == "__main__":
    main()
