"""`reasoning-parsers serve`: a chat endpoint in front of an engine's raw completions. All of it is private.

    app.py        HTTP towards the client: routes, the key, limits, errors, and a client that leaves
    request.py    the options that a request may have, and its history as templates want it
    plan.py       what a request demands of the turn, and the checks of that
    markup.py     what we write for the model, to lead it to a call or an answer
    turn.py       one turn, as one generation or several, through the parser. output.py keeps its text and counts.
    reply.py      what the client is sent of the turn, whole or streamed
    engine.py     what an engine must do. llama_cpp.py, vllm.py and openai.py each speak to one.
    upstream.py   HTTP towards the engine, and its faults as statuses

Nothing here knows a marker: text is read by `Parser`, and markup is written by `Parser.render`. docs/serve.md is the
manual.
"""
