"""Runs a bundle's submit.py on the real qnexus package, against an in-process mock of the Nexus HTTP API.

    python qnexus_contract.py BUNDLE_DIRECTORY CAP

It needs qnexus's own environment, and no qtlc. The first job runs out of credit half way through its first program, so
the script runs twice. In every shot, c[0] reads 1 and the other bits 0. The last line of output is JSON: the script's
exit codes and the definitions of the jobs that it posted.
"""

import json
import runpy
import sys
import uuid
from pathlib import Path

import httpx
import qnexus.client
from pytket import Circuit
from pytket.backends.backendresult import BackendResult
from pytket.utils.outcomearray import OutcomeArray

TIMESTAMP = "2026-01-01T00:00:00Z"
BACKEND_SNAPSHOT = {
    "id": "snapshot",
    "type": "backend_snapshot",
    "attributes": {
        "name": "mock",
        "version": "1",
        "device": {"nodes": [], "edges": [], "n_nodes": 8, "fully_connected": True},
        "gate_set": [],
        **dict.fromkeys(["supports_fast_feedforward", "supports_reset", "supports_midcircuit_measurement"], True),
    },
}


def make_reference(resource):
    return {"data": {"id": resource["id"], "type": resource["type"]}}


def make_status(status, **details):
    return {"status": status, "message": "", **details}


class MockNexus:
    def __init__(self):
        self.resources = {}
        self.definitions = []
        self.project = self.store("project", {"name": "qtlc", "contents_modified": TIMESTAMP, "archived": False}, {})

    def store(self, kind, attributes, relationships):
        timestamps = {"created": TIMESTAMP, "modified": TIMESTAMP}
        attributes = {"name": kind, **attributes, "timestamps": timestamps}
        resource = {"id": str(uuid.uuid4()), "type": kind, "attributes": attributes, "relationships": relationships}
        self.resources[resource["id"]] = resource
        return resource

    def handle_request(self, request):
        _, collection, _, *rest = request.url.path.strip("/").split("/")
        if request.method == "POST":
            data = json.loads(request.content)["data"]
            resource = self.store(data["type"], data["attributes"], data["relationships"])
            if collection == "jobs":
                self.run_job(resource)
            return httpx.Response(202 if collection == "jobs" else 201, json={"data": resource})
        if rest == ["meta", "count"]:
            return httpx.Response(200, json={"count": 1})
        if not rest:
            return self.make_response(self.list_resources(collection, request.url.params))
        if rest[1:] == ["attributes", "status"]:
            return httpx.Response(200, json=self.resources[rest[0]]["attributes"]["status"])
        if request.url.params.get("chunk_number", "0") != "0":
            return httpx.Response(404)
        return self.make_response(self.resources[rest[-1]])

    def make_response(self, data):
        return httpx.Response(200, json={"data": data, "included": [self.project, BACKEND_SNAPSHOT]})

    def list_resources(self, collection, parameters):
        if parameters["page[number]"] != "0":
            return []
        if collection == "projects":
            return [self.project]
        return [
            resource for resource in self.resources.values() if resource["attributes"]["name"] in parameters.values()
        ]

    def run_job(self, job):
        definition = job["attributes"]["definition"]
        is_depleted = job["attributes"]["job_type"] == "execute" and not any(
            earlier["job_definition_type"] == "execute_job_definition" for earlier in self.definitions
        )
        self.definitions.append(json.loads(json.dumps(definition)))
        programs = [self.resources[item["program_id"]] for item in definition["items"]]
        job["relationships"]["programs"] = {"data": [make_reference(program)["data"] for program in programs]}
        status = make_status("DEPLETED" if is_depleted else "COMPLETED", cost=6.0)
        job["attributes"]["status"] = status
        for index, (item, program) in enumerate(zip(definition["items"], programs, strict=True)):
            item.update(status=status, item_id=index)
            if job["attributes"]["job_type"] == "compile":
                relationships = dict.fromkeys(["compiled_circuit", "original_circuit"], make_reference(program))
                relationships["project"] = make_reference(self.project)
                item["compilation_id"] = self.store("compilation", {}, relationships)["id"]
            elif not (is_depleted and index):
                self.store_result(item, program, item["n_shots"] // 2 if is_depleted else item["n_shots"])

    def store_result(self, item, program, shots):
        if program["type"] == "qir":
            item["result_type"] = "QSYS"
            attributes = {"results": [[["USER:INT:c", 1]]] * shots}
        else:
            bits = Circuit.from_dict(program["attributes"]).bits
            readouts = OutcomeArray.from_readouts([[int(str(bit) == "c[0]") for bit in bits]] * shots)
            item["result_type"] = "PYTKET"
            attributes = BackendResult(c_bits=bits, shots=readouts).to_dict()
        item["result_id"] = self.store("result", attributes, {"program": make_reference(program)})["id"]


def reject_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError(f"the contract test must stay offline, and qnexus called {event}")


def run_script(script_path, cap):
    sys.argv = [str(script_path), cap]
    try:
        return runpy.run_path(str(script_path), run_name="__main__"), None
    except SystemExit as error:
        return None, error.code


def main(bundle_directory, cap):
    sys.addaudithook(reject_network_access)
    nexus = MockNexus()
    transport = httpx.MockTransport(nexus.handle_request)
    qnexus.client._nexus_client = httpx.Client(base_url="https://nexus.invalid", transport=transport)
    (_, first_code), (script, second_code) = (run_script(bundle_directory / "submit.py", cap) for _ in range(2))
    records = [json.loads(path.read_text()) for path in bundle_directory.glob("sent/*.json")]
    assert [script["find_job_id"](record["name"]) for record in records] == [record["id"] for record in records]
    assert script["find_job_id"]("no such job") is None
    print(json.dumps({"exit_codes": [first_code, second_code], "definitions": nexus.definitions}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
