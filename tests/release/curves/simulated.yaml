format: 1
model: simulated
provisional: true
source:
  credit: loadgen golden measure
acceptance_length:
  thinking_on:
    3: 2.5
measured:
  thinking_on:
    3:
      interval:
      - 2.252
      - 2.751
      prompts: 3
      drafts: 359
      max_tokens: 300
      sampling: {}
      simulated: true
      chat_template_kwargs: {}
