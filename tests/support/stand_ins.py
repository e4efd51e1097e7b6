"""Servers on loopback that answer as a cloud does where the emulators cannot."""

import contextlib
import http.client
import http.server
import threading
import urllib.parse


@contextlib.contextmanager
def serving(answer):
    """Gives the URL of a server. `answer(request, body)` returns a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def respond(self):
            status, headers, body = answer(self, self.rfile.read(self.content_length()))
            self.send_response_only(status)
            headers = {name.lower(): value for name, value in headers.items()}
            for name, value in ({"content-length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def content_length(self):
            return int(self.headers.get("Content-Length", 0))

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond  # noqa: N815

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(server, request, body):
    """Returns the answer of a real server to the same request."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        connection.request(request.command, request.path, body, headers)
        response = connection.getresponse()
        kept = {k: x for k, x in response.getheaders() if k.lower() != "transfer-encoding"}
        return response.status, kept, response.read()


def limited_to(server, bucket, prefix):
    """As S3 answers credentials whose policy allows only the keys below `prefix`."""

    def answer(request, body):
        url = urllib.parse.urlsplit(request.path)
        listed = urllib.parse.parse_qs(url.query).get("prefix", [""])[0]
        key = urllib.parse.unquote(url.path).removeprefix(f"/{bucket}").lstrip("/") or listed
        if key.startswith(f"{prefix}/"):
            return forward(server, request, body)
        return 403, {}, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"

    return answer
