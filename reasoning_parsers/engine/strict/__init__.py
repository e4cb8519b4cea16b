"""`strict=True`: once the turn has ended, it is held to the format that templates write, and to the request.

The stream reads the output as it always does, so no field changes. It only keeps the text, and the transitions that
it took in each call. From those, all that the model was free to choose is masked, which leaves the markup:

    the output    <t>Look.</t><call>tide<args>{"port": "Cork"}
    its skeleton  <t>RRRRR</t><call>NNNN<args>AAAAAAAAAAAAAAAA

The skeleton is matched against `Format.canonical`, which has no dialects, with nothing left out and nothing added.
Here that fails at the end, for want of `</call>`. So whatever the engine learns to tolerate is off format at once.

    stream.py     the stream that keeps what is needed, and asks the rest
    skeleton.py   the masks
    turns.py      a well-formed turn, as an automaton over skeletons
    masked.py     what a mask can hide: a marker in a field, and faults in a call's words and values
"""
