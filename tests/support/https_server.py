"""Serves a folder over HTTPS on loopback: its files, and git repositories under /git/.

Under /api/, a file stands for an answer of HCP Terraform, whatever the method.
Writes certificate.pem and requests.log into the folder. Git needs the token in the file `token`.
Prints the port, and ends when stdin closes.
"""

import base64
import os
import ssl
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

os.chdir(sys.argv[1])


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        with open("requests.log", "a") as log:
            print(self.path, file=log)

    def do_GET(self) -> None:
        if self.path.startswith("/git/"):
            self.do_POST()
        else:
            super().do_GET()

    def end_headers(self) -> None:
        self.send_header("TFP-API-Version", "2.6")
        super().end_headers()

    def do_PUT(self) -> None:
        self.do_POST()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/api/"):
            super().do_GET()
            return
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if login.partition(b":")[2] != Path("token").read_bytes():
            self.send_error(401)
            return
        path, _, query = self.path.partition("?")
        request = {
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        reply = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | request)
        length = len(reply.partition(b"\r\n\r\n")[2])
        self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Length: {length}\r\n".encode() + reply)


certificate = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=loopback"
subprocess.run(["openssl", *certificate.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("certificate.pem", "key.pem")
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
