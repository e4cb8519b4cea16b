"""A loss mask that leaves out reasoning, incomplete calls and padding, and keeps the markers and the end token."""


def loss_mask(parser, token_ids):
    """One number for each of an output's `token_ids`: 1 to train on that token, and 0 not to."""
    message = parser.parse_ids(token_ids)
    mask = []
    for span in message.token_spans:
        is_broken = span.call is not None and not message.tool_calls[span.call].complete
        mask += [int(span.kind != "reasoning" and not is_broken)] * (span.end - span.start)
    stops = set(parser.stop_token_ids)
    end = next((index + 1 for index, token in enumerate(token_ids) if int(token) in stops), len(mask))
    return mask[:end] + [0] * (len(mask) - end)
