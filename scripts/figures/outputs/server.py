"""A FastAPI server of a small encoder, under its own load generator. Both sides use one port."""

import socket
import sys

from ..lab import Targets, table, without_config

SERVER = """
import itertools, sys, time
import fastapi, torch, uvicorn
from transformers import AutoModel, AutoTokenizer

name = "sentence-transformers/all-MiniLM-L6-v2"
app, requests = fastapi.FastAPI(), itertools.count(1)
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)

@app.get("/embed")
async def embed(text: str):
    if next(requests) % 25 == 0:
        time.sleep({stall})
    with torch.inference_mode():
        return model(**tokenizer(text, return_tensors="pt"))[0].mean(1)[0, :8].tolist()

uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
"""
LOAD = """
import http.client, subprocess, sys, time

def ask(number):
    start = time.perf_counter()
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", f"/embed?text=a+short+sentence+with+the+number+{number}")
    assert connection.getresponse().status == 200
    return time.perf_counter() - start

server = subprocess.Popen([sys.executable, "server.py", sys.argv[1]])
while server.poll() is None:
    try:
        ask(0)
        break
    except ConnectionError:
        time.sleep(0.1)
times = sorted(map(ask, range(200)))
print(f"p50_ms={1000 * times[100]:.2f} p99_ms={1000 * times[197]:.2f} rps={200 / sum(times):.1f}")
server.terminate()
server.wait()
"""
EXPECTED = {"p50_ms": "same", "p99_ms": "slower", "rps": "slower"}


def server() -> Targets:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    with without_config() as place:
        place.write(".gitignore", "report.json\n")
        place.write("load.py", LOAD)
        for tag, stall in (("base", 0), ("stalls", 0.1)):
            place.write("server.py", SERVER.format(stall=stall))
            place.commit(tag)
        words = [f"--{option}={name}" for name in EXPECTED for option in ("metric", "bench")]
        words += ["--threshold", "10%", "--", "python", "load.py", port]
        threads = {"OMP_NUM_THREADS": "1"}
        report, done = place.report("compare", "base", "stalls", *words, variables=threads)
    print(done.output, f"{done.seconds:.0f} s", file=sys.stderr)
    cases = {case["name"].removeprefix("command."): case for case in report["cases"]}
    shown = "{before:.1f} to {after:.1f}", "{verdict}", "{ratio:.2f} ({low:.2f} to {high:.2f})"
    rows = [[name, *(one.format(**case) for one in shown)] for name, case in cases.items()]
    table(["a stall of 0.1 s in 25 requests", "values", "verdict", "ratio"], rows)
    return {f"{name} is {one}": cases[name]["verdict"] == one for name, one in EXPECTED.items()}
