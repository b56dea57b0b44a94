"""Speaks ClickHouse's HTTP interface, for the collector's tests.

front.py chdb: answers from the embedded engine, which is the current ClickHouse. Each
partition is over its size limit for dropping, and inserts have to say that they are synchronous.
front.py interrupt URL NUMBER landed|held: passes requests on, but never answers that insert. A
held one lands only once `release` is posted.
front.py delay URL TEXT: passes requests on, and keeps the answer to the first with that text until
`release` is posted.
front.py deny URL TEXT: passes requests on, but refuses those with that text.
"""

import re
import sys
import tempfile
import threading
import urllib.error
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NO_SETTINGS = {"query", "default_format", "wait_end_of_query", "buffer_size"}
CONFIG = """<clickhouse><max_partition_size_to_drop>1</max_partition_size_to_drop>
<user_directories><users_xml><path>{}/users.xml</path></users_xml></user_directories>
</clickhouse>"""
# The first grant is the documented one. The tests themselves truncate.
USERS = """<clickhouse><profiles><default/></profiles><users><default><password/>
<profile>default</profile><networks><ip>::1</ip></networks><grants>
<query>GRANT CREATE DATABASE, CREATE TABLE, ALTER ADD COLUMN, ALTER DELETE, INSERT, SELECT
ON profd.*</query>
<query>GRANT TRUNCATE ON profd.*</query>
</grants></default></users></clickhouse>"""


class Embedded:
    def __init__(self):
        from chdb import session

        Path("users.xml").write_text(USERS)
        Path("config.xml").write_text(CONFIG.format(Path.cwd()))
        self.session = session.Session("data?config-file=config.xml")
        self.lock = threading.Lock()

    def answer(self, _path, parameters, body):
        sql = parameters.get("query") or body.decode()
        with self.lock, tempfile.NamedTemporaryFile(dir=".") as rows:
            assert "system.parts" not in sql, "a server demands a grant for it"
            if "query" in parameters:
                assert parameters["async_insert"] == "0"
                rows.write(body)
                rows.flush()
                sql = re.sub(" FORMAT ", f" FROM INFILE '{rows.name}' FORMAT ", sql)
            try:
                for name in parameters.keys() - NO_SETTINGS:
                    self.session.query(f"SET {name} = {parameters[name]}")
                result = self.session.query(
                    sql, parameters.get("default_format", "TSV")
                )
                return 200, result.bytes() if result else b""
            except RuntimeError as error:
                return 500, str(error).encode()


class Proxy:
    def __init__(self, url):
        self.url, self.released = url, threading.Event()
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def answer(self, path, parameters, body):
        if body == b"release":
            self.released.set()
            return 200, b""
        return self.relay(path, parameters, body)

    def forward(self, path, body):
        try:
            return 200, self.opener.open(self.url + path, body).read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()


class Interrupting(Proxy):
    def __init__(self, url, number, fate):
        super().__init__(url)
        self.inserts_left, self.fate = int(number), fate

    def relay(self, path, parameters, body):
        self.inserts_left -= "query" in parameters
        if "query" not in parameters or self.inserts_left != 0:
            return self.forward(path, body)
        if self.fate == "held":
            print("interrupted", parameters["query"], flush=True)
            self.released.wait()
        status, _ = self.forward(path, body)
        print("interrupted", parameters["query"], "and landed with", status, flush=True)
        return threading.Event().wait()


class Delaying(Proxy):
    def __init__(self, url, text):
        super().__init__(url)
        self.text = text.encode()

    def relay(self, path, _parameters, body):
        answer = self.forward(path, body)
        if self.text and self.text in body:
            self.text = None
            print("delayed", flush=True)
            self.released.wait()
        return answer


class Denying(Proxy):
    def __init__(self, url, text):
        super().__init__(url)
        self.text = text.encode()

    def relay(self, path, _parameters, body):
        if self.text in body:
            return 500, b"Code: 497. Not enough privileges"
        return self.forward(path, body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def do_POST(self):
        query = urllib.parse.urlsplit(self.path).query
        parameters = dict(urllib.parse.parse_qsl(query))
        status, answer = engine.answer(self.path, parameters, self.body())
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


engines = {
    "chdb": Embedded,
    "interrupt": Interrupting,
    "delay": Delaying,
    "deny": Denying,
}
engine = engines[sys.argv[1]](*sys.argv[2:])
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"serving http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
