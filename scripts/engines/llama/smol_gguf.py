#!/usr/bin/env python3
"""Write SmolLM2-135M-Instruct as a GGUF for llama-server: smol_gguf.py OUT.gguf

Needs gguf, numpy and huggingface_hub; no torch.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


def read(name):
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)).read_bytes()


config, tokenizer = json.loads(read("config.json")), json.loads(read("tokenizer.json"))
out = gguf.GGUFWriter(sys.argv[1], "llama")
out.add_context_length(config["max_position_embeddings"])
out.add_embedding_length(config["hidden_size"])
out.add_block_count(config["num_hidden_layers"])
out.add_feed_forward_length(config["intermediate_size"])
out.add_head_count(config["num_attention_heads"])
out.add_head_count_kv(config["num_key_value_heads"])
out.add_layer_norm_rms_eps(config["rms_norm_eps"])
out.add_rope_freq_base(config["rope_theta"])

vocabulary, special = tokenizer["model"]["vocab"], {t["id"] for t in tokenizer["added_tokens"]}
out.add_tokenizer_model("gpt2")
out.add_tokenizer_pre("smollm")
out.add_token_list(sorted(vocabulary, key=vocabulary.get))
out.add_token_types([3 if i in special else 1 for i in range(len(vocabulary))])
out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
out.add_bos_token_id(1)
out.add_eos_token_id(2)
out.add_add_bos_token(False)
out.add_chat_template(json.loads(read("tokenizer_config.json"))["chat_template"])

weights = read("model.safetensors")
data_start = 8 + int.from_bytes(weights[:8], "little")
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, entry in json.loads(weights[8:data_start]).items():
    if name == "__metadata__":
        continue
    low, high = (data_start + offset for offset in entry["data_offsets"])
    tensor = (np.frombuffer(weights[low:high], "<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])
    heads = (
        config["num_attention_heads"] if "q_proj" in name else config["num_key_value_heads"] if "k_proj" in name else 0
    )
    if heads:  # llama.cpp pairs neighbouring rows for the rotary embedding
        tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    out.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.astype("f2") if tensor.ndim == 2 else tensor)
out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()
