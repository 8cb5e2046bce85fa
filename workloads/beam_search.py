"""Beam search in TorchScript, so that a whole generation exports as one ONNX graph.

The scalar loops, early exits and tensor lists are the point of this workload. They export as deeply
nested Loop and If nodes that carry sequences, so do not vectorize them. The exporter takes a list's
element type from an If's first branch, so the branch that adds to a list must come first.
"""

import torch
from torch import Tensor, nn

from workloads import bart

_NEVER = -1e9


def _retire(
    finished: list[Tensor],
    merits: list[Tensor],
    counts: Tensor,
    floors: Tensor,
    sentence: int,
    tokens: Tensor,
    log_probability: Tensor,
    capacity: int,
) -> None:
    """Offers a complete hypothesis to a sentence's pool, which keeps the best `capacity`.

    `finished` and `merits` hold all pools end to end; `counts` has each pool's size and `floors`
    its lowest merit.
    """
    merit = log_probability / tokens.size(0)
    size = int(counts[sentence])
    if size < capacity or bool(merit > floors[sentence]):
        start = 0
        if sentence > 0:
            start = int(counts[:sentence].sum())
        finished.insert(start + size, tokens)
        merits.insert(start + size, merit.unsqueeze(0))
        if size < capacity:
            counts[sentence] = size + 1
            floors[sentence] = torch.minimum(floors[sentence], merit)
        else:
            lowest, places = torch.cat(merits)[start : start + size + 1].topk(2, largest=False)
            evicted = start + int(places[0])
            del finished[evicted]
            del merits[evicted]
            floors[sentence] = lowest[1]


class BeamSearch(nn.Module):
    """Stops a sentence once `num_beams` hypotheses end; the best mean log-probability wins."""

    def __init__(self, model: bart.Bart, min_length: int) -> None:
        super().__init__()
        self.min_length = min_length
        self.pad_id = bart.PAD_ID
        self.end_id = bart.END_ID
        self.never = _NEVER
        self.head = model.head

        ids = torch.full((2, 3), self.end_id)
        mask = torch.ones_like(ids)
        memory = model.encoder(ids, mask)
        _, cache = model.decoder.first_step(ids[:, :2], mask, memory)
        steps = {"first_step": (ids[:, :2], mask, memory), "next_step": (ids, mask, cache)}
        self.encoder = torch.jit.trace(model.encoder, (ids, mask), check_trace=False)
        self.decoder = torch.jit.trace_module(model.decoder, steps, check_trace=False, strict=False)

    def _next_token_scores(self, hidden: Tensor, length: int, max_length: int) -> Tensor:
        logits = self.head(hidden)
        if length == max_length - 1:
            ordinary = torch.arange(logits.size(1)) != self.end_id
            logits = logits.masked_fill(ordinary, float("-inf"))
        scores = logits.log_softmax(-1)
        if length < self.min_length and length < max_length - 1:
            scores[:, self.end_id] = float("-inf")
        return scores

    def _best_of_each_pool(
        self, finished: list[Tensor], merits: list[Tensor], counts: Tensor, max_length: int
    ) -> Tensor:
        batch = counts.size(0)
        winners: list[Tensor] = []
        lengths = torch.zeros(batch, dtype=torch.long)
        start = 0
        for sentence in range(batch):
            size = int(counts[sentence])
            _, ranking = torch.cat(merits)[start : start + size].topk(size)
            winner = finished[start + int(ranking[0])]
            winners.append(winner)
            lengths[sentence] = winner.size(0)
            start += size

        output = torch.zeros(batch, min(int(lengths.max()) + 1, max_length), dtype=torch.long)
        if bool(lengths.min() < lengths.max()):
            output = torch.full_like(output, self.pad_id)
        for row in range(len(winners)):
            length = int(lengths[row])
            output[row, :length] = winners[row]
            if length < max_length:
                output[row, length] = self.end_id
        return output

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        num_beams: int,
        max_length: int,
        decoder_start_token_id: int,
    ) -> Tensor:
        batch = input_ids.size(0)
        owners = torch.arange(batch).unsqueeze(1).repeat(1, num_beams).view(-1)
        memory = self.encoder(input_ids, attention_mask).index_select(0, owners)
        mask = attention_mask.index_select(0, owners)

        prefixes = torch.zeros(batch * num_beams, 1, dtype=torch.long) + decoder_start_token_id
        # The beams of a sentence start out equal, so only the first may be extended.
        totals = torch.zeros(batch, num_beams)
        totals[:, 1:] = self.never
        cache: list[Tensor] = []
        finished: list[Tensor] = []
        merits: list[Tensor] = []
        counts = torch.zeros(batch, dtype=torch.long)
        floors = torch.zeros(batch) - self.never

        length = 1
        while length < max_length:
            if len(cache) == 0:
                hidden, cache = self.decoder.first_step(prefixes, mask, memory)
            else:
                hidden, cache = self.decoder.next_step(prefixes, mask, cache)
            scores = self._next_token_scores(hidden, length, max_length) + totals.view(-1, 1)
            # Each beam ends at most once, so twice as many candidates always refill the beams.
            best, choices = scores.view(batch, -1).topk(2 * num_beams, dim=1)
            origins = torch.div(choices, scores.size(1), rounding_mode="trunc")
            words = choices - origins * scores.size(1)

            totals = torch.zeros(batch, num_beams)
            parents = torch.zeros(batch, num_beams, dtype=torch.long)
            appended = torch.zeros(batch, num_beams, dtype=torch.long)
            for sentence in range(batch):
                if bool(counts[sentence] < num_beams):
                    filled = 0
                    for rank in range(2 * num_beams):
                        row = sentence * num_beams + origins[sentence][rank]
                        total, word = best[sentence][rank], words[sentence][rank]
                        if bool(word == self.end_id):
                            if rank < num_beams:
                                _retire(
                                    finished,
                                    merits,
                                    counts,
                                    floors,
                                    sentence,
                                    prefixes[row],
                                    total,
                                    num_beams,
                                )
                            continue
                        totals[sentence, filled] = total
                        parents[sentence, filled] = row
                        appended[sentence, filled] = word
                        filled += 1
                        if filled == num_beams:
                            break
                else:
                    appended[sentence, :] = self.pad_id

            rows = parents.view(-1)
            prefixes = torch.cat([prefixes.index_select(0, rows), appended.view(-1, 1)], dim=1)
            cache = [tensor.index_select(0, rows) for tensor in cache]
            length += 1
            if bool((counts >= num_beams).all()):
                break

        for sentence in range(batch):
            if bool(counts[sentence] < num_beams):
                for beam in range(num_beams):
                    cut, total = prefixes[sentence * num_beams + beam], totals[sentence][beam]
                    _retire(finished, merits, counts, floors, sentence, cut, total, num_beams)
        return self._best_of_each_pool(finished, merits, counts, max_length)
