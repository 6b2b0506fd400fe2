"""Entry functions for the workers under test."""


def echo(channel):
    while True:
        channel.send(*channel.receive())


def execute(channel):
    """Runs each request's source as the file `student.py`, and answers with its `result` or its OSError."""
    while True:
        request, _ = channel.receive()
        names = {"channel": channel, "result": None}
        try:
            exec(compile(request["source"], request.get("file", "student.py"), "exec"), names)
        except (OSError, EOFError) as error:
            names["result"] = type(error).__name__
        channel.send({"result": names["result"]})
