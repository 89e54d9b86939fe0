import msgspec
from msgspec.structs import replace

from app.protocol.provenance import Attachment, Provenance, Served
from app.protocol.requests import Request
from app.protocol.stored_request import StoredRequest
from tests.support.running import request

PROVENANCE = Provenance(
    follows=0, baseline_for=1, lane=2, attachments=(Attachment("a", 0, 1),), served=Served("/", "c")
)


def test_a_request_and_its_provenance_come_back_from_storage():
    asked = request(recall=True, prediction="Hello", logprobs=2)
    line = msgspec.json.encode(StoredRequest.of(asked).with_provenance(PROVENANCE))
    stored = msgspec.json.decode(line, type=StoredRequest)
    assert (stored.to_request(), stored.to_provenance()) == (asked, PROVENANCE)


def test_what_only_the_engine_needs_is_not_stored():
    asked = replace(request(), reply_so_far=(1, 2), cache_owner="served", may_share=True)
    assert StoredRequest.of(asked).to_request() == request()


def test_each_stored_field_belongs_to_the_request_or_to_the_provenance():
    engine_input, provenance = set(Request.__struct_fields__), set(Provenance.__struct_fields__)
    assert set(StoredRequest.__struct_fields__) - engine_input == provenance
