"""Serves a language model as OpenAI's chat completions, streamed or whole, on loopback.

python openai_server.py FOLDER --port 8000

Each request has a thread, and the generator batches them all.
"""

import argparse
import json
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import jumar

MAX_BODY_BYTES = 4 << 20
STATUS_OF_ERROR = {"invalid_argument": 400, "limit_exceeded": 400, "resource_exhausted": 429}
# Ignoring one of these would give the client another kind of answer than it asks for.
UNSUPPORTED = ("tools", "logprobs", "logit_bias")


def start_reply(generator: jumar.Generator, request: dict[str, Any]) -> jumar.TextStream:
    given = {name: value for name, value in request.items() if value is not None}
    if given.get("n", 1) != 1 or any(given.get(name) for name in UNSUPPORTED):
        raise jumar.Error(f"this server gives one answer, without {', '.join(UNSUPPORTED)}", "invalid_argument")
    return generator.chat(
        given["messages"],
        max_new_tokens=given.get("max_completion_tokens", given.get("max_tokens")),
        temperature=given.get("temperature", 1),
        top_p=given.get("top_p", 1),
        seed=given.get("seed"),
        stop=given.get("stop", ()),
    )


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # with the default of 5, clients that connect together are turned away


class Handler(BaseHTTPRequestHandler):
    generator: jumar.Generator

    def do_POST(self) -> None:
        if self.path != "/v1/chat/completions":
            return self.refuse(404, "only /v1/chat/completions is served")
        # A web page can post other types to loopback without the browser asking first.
        if self.headers.get_content_type() != "application/json":
            return self.refuse(415, "the body must be application/json")
        try:
            length = int(self.headers["Content-Length"])
            if not 0 <= length <= MAX_BODY_BYTES:
                return self.refuse(413, f"the body may have at most {MAX_BODY_BYTES} bytes")
            request = json.loads(self.rfile.read(length))
            reply = start_reply(self.generator, request)
        except jumar.Error as error:
            return self.refuse(STATUS_OF_ERROR.get(error.code, 500), str(error))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            return self.refuse(400, f"the request is malformed: {error!r}")

        heading = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request.get("model")}
        try:
            if request.get("stream"):
                self.stream(heading, reply)
            else:
                self.send_whole(heading, reply)
        except ConnectionError:
            reply.cancel()
        except jumar.Error as error:
            self.refuse(500, str(error))

    def stream(self, heading: dict[str, Any], reply: jumar.TextStream) -> None:
        def send(delta: dict[str, str], finish_reason: str | None = None) -> None:
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            chunk = {**heading, "object": "chat.completion.chunk", "choices": [choice]}
            self.send_event(json.dumps(chunk))

        self.begin(200, "text/event-stream")
        send({"role": "assistant"})
        try:
            for piece in reply:
                send({"content": piece})
        except jumar.Error as error:
            # A stream that just ended would pass for a whole answer.
            return self.send_event(json.dumps({"error": {"message": str(error)}}))
        send({}, reply.finish_reason)
        self.send_event("[DONE]")

    def send_event(self, data: str) -> None:
        self.wfile.write(f"data: {data}\n\n".encode())

    def send_whole(self, heading: dict[str, Any], reply: jumar.TextStream) -> None:
        message = {"role": "assistant", "content": "".join(reply)}
        choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
        asked, answered = reply.prompt_tokens, len(reply.stream.tokens)
        usage = {"prompt_tokens": asked, "completion_tokens": answered, "total_tokens": asked + answered}
        self.send_json(200, {**heading, "object": "chat.completion", "choices": [choice], "usage": usage})

    def refuse(self, status: int, message: str) -> None:
        self.send_json(status, {"error": {"message": message}})

    def send_json(self, status: int, body: dict[str, Any]) -> None:
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    # Clients send the whole chat again with each message, so the pages of recent chats are worth keeping.
    Handler.generator = jumar.Generator(arguments.folder, kept_tokens=16384)
    with Server(("127.0.0.1", arguments.port), Handler) as server:
        print(f"listening on http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
