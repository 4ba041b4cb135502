"""GPT-2 answers three prompts, token by token. For each new length, the host prepares a new attention kernel."""

import torch
import transformers

with torch.device("cuda"), torch.no_grad():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).half().eval()
    for length in (12, 30, 21):
        tokens, cache = torch.randint(50000, (1, length)), None
        for _ in range(50):
            output = model(tokens, past_key_values=cache, use_cache=True)  # cause
            scores, candidates = output.logits[:, -1].float().topk(40)
            tokens, cache = candidates.gather(1, scores.softmax(1).multinomial(1)), output.past_key_values
            print(tokens.item(), end=" ")
