# The `benchmark` section of an srt-slurm recipe that runs loadgen as its client.
# srt-slurm supplies the frontend's and the workers' addresses. /shared stands for a mount that holds a virtual
# environment with loadgen, and a Hugging Face cache that `loadgen prefetch` has filled.
benchmark:
  type: custom
  command: /shared/loadgen-env/bin/loadgen sidecar
  env:
    MODEL: zai-org/GLM-5.2
    MODEL_PREFIX: glm5.2
    CONC_LIST: 8 16 32 64 128
    DURATION: '3600'
    RESULT_DIR: /logs/agentic
    AIPERF_APPLY_CHAT_TEMPLATE: 'true'
    HF_HUB_CACHE: /shared/huggingface/hub
    HF_HUB_OFFLINE: '1'
