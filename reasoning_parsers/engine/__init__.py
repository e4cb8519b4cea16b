"""The engine: a format compiled to states, and the stream that walks them. All of it is private.

The pipeline
------------

    compile/   Format -> Machine: states, and a pattern for the transitions out of each. It is shared by all requests.
    run/       One turn. A delta passes the end filter and joins the buffer. The text reader or the call reader
               consumes it, and writes to the fields and the calls, from which the `Delta` is taken.
    values/    One reader for each notation of a value, behind one protocol. Each writes JSON text.
    tokens/    Token ids, as marked text for the same machine.
    strict/    For `strict=True`: the finished turn, held to the format that templates write.

What depends on the grammar alone is decided in compile/. What depends on the request's tools, or on the text so
far, is decided in run/, by the reader that takes or refuses a transition.

Why a cut between deltas changes nothing
----------------------------------------

A pattern answers "yes", "no" or "not yet" (compile/patterns.py), and a reader acts only on the first two. On "not
yet" it stops, and the buffer withholds the rest. So every decision is made on the same characters, wherever the
output was cut, and `parse()` is the stream fed once.

Where text can wait
-------------------

    run/end_filter.py   end tokens, which are markup only if nothing follows them
    run/buffer.py       the start of a transition; and all that follows the checkpoint, where a reader may go back
    run/fields.py       trailing whitespace, and a closer that closes nothing
    run/calls.py        a call's closing brace, until nothing can invalidate the call
    values/             a value whose type is still open, and part of an escape
    run/fast_paths.py   a few deferred characters, which only moves a cut

To hold text back until later output says what it was, set the buffer's checkpoint, read on, and then either let it go
or rewind. The cost stays linear as long as text is rewound over a bounded number of times. Three things do so:

    run/quotation.py      a call in reasoning or in code, until it is known to be the last thing that the turn says
    run/value_end.py      a tagged value, from the first markup in it that is not its closer
    run/call_progress.py  a record that has no name yet

Output that strays
------------------

Each state also has transitions to a `Suspicion`, at any marker of a call that begins no regular transition
(compile/suspicions.py). Well-formed output never takes one. There run/repairs.py edits the text in every small way
that the grammar's literals suggest, and run/lookahead.py follows each result and asks the request's tools about it. If
one reading is left, it is taken and reported. If not, the marker is text, or the call is incomplete. All such
look-ahead goes through a `Window` (run/window.py), which answers as the whole output would, or says "not yet".

Fast paths
----------

All of the above is the slow path, which can read any delta. Most deltas never reach it, since the same few tokens
come again and again. What the readers made of a delta in a state is remembered (run/delta_caches.py), and used for
plain text and values (run/fast_paths.py) and for regular markup (run/known_events.py). The readers are still
asked whether a remembered transition counts. One that they doubt, that has a slip, or whose words depend on the
request takes the slow path. A new rule belongs in the readers.

One call, delta by delta
------------------------

With `call = "<call>" NAME "<args>" ARGS "</call>"`:

    "Hi <ca"          The text reader writes "Hi ". The field hands out "Hi", and withholds the space.
                      "<ca" is "not yet", so the buffer withholds it.
    "ll>now<args>"    The transition `<call> NAME <args>` matches. The call reader takes it: the call exists,
                      and the delta has its id and name.
    '{"a": '          A JSON reader passes the text on.
    '"b'              A fast path finds that no event can happen in this delta, and remembers that.
    '"}</call>'       The value ends, and the call with it. The text reader meets the closer, and hands it to the
                      call reader, which counts it as part of the call.
"""
