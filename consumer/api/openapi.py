"""The OpenAPI document. The schemas of selection requests come from the types that decode them."""

from importlib.metadata import version
from typing import Any

import msgspec

from consumer import limits
from consumer.api import limits as api_limits
from consumer.api import ofrep
from consumer.api.responses import STATUSES
from consumer.wire.selections import StrictRequest
from consumer.wire.shapes import MAX_TS

_Schema = dict[str, Any]

_TEXT = {"type": "string"}
_COUNT = {"type": "integer", "minimum": 0}
_PROBABILITY = {"type": "number", "minimum": 0, "maximum": 1}
_REQUEST_ID = {"type": ["string", "integer", "null"]}
_ANY_REQUEST = {
    400: "The request is not valid.",
    401: "The token is missing or wrong.",
    403: "The request may come from a browser.",
    408: f"The request took over {api_limits.REQUEST_S} s to arrive.",
    413: "The body is over a limit.",
    431: f"The headers are over {api_limits.HEAD_BYTES:,} bytes.",
    503: "The worker is overloaded, or cannot reach a server. Try again.",
}
_ANY_POST = _ANY_REQUEST | {415: "The body is not declared as application/json."}


def document() -> _Schema:
    _, requests = msgspec.json.schema_components(
        [StrictRequest, ofrep.Evaluation], ref_template="#/components/schemas/{name}"
    )
    token = {"type": "http", "scheme": "bearer", "description": "ADLEVER_API_TOKEN, if it is set."}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "adlever",
            "version": version("adlever"),
            "description": "Choose ads, and report what they earn. For servers only.",
        },
        "security": [{"token": []}, {}],
        "paths": {
            "/v1/select": {"post": _select()},
            "/v1/events": {"post": _events()},
            ofrep.FLAG_PATH + "{key}": {"post": _evaluate()},
            ofrep.BULK_PATH: {"post": _evaluate_all()},
            "/openapi.json": {"get": _describe()},
        },
        "components": {
            "securitySchemes": {"token": token},
            "schemas": requests | _event_schemas() | _reply_schemas() | _flag_schemas(),
        },
    }


def _select() -> _Schema:
    failures = {
        404: "The campaign is unknown, or has no ad that may be shown to this request.",
        504: "The request's deadline has passed.",
    }
    return {
        "operationId": "select",
        "summary": "Choose one ad, or several.",
        "requestBody": {"required": True, **_json(_ref("StrictRequest"))},
        "responses": _responses({200: "The selections."}, _ref("Reply"))
        | _responses(_ANY_POST | failures, _ref("Error")),
    }


def _events() -> _Schema:
    return {
        "operationId": "report",
        "summary": "Report impressions, clicks and conversions. A repeat counts once.",
        "requestBody": {"required": True, **_json(_ref("Events"))},
        "responses": _responses({200: "Kafka has acknowledged every event."}, _ref("Receipt"))
        | _responses(_ANY_POST, _ref("Error")),
    }


def _evaluate() -> _Schema:
    key = {"name": "key", "in": "path", "required": True, "description": "The campaign."}
    return {
        "operationId": "evaluateFlag",
        "summary": "Choose one ad, by OpenFeature's remote evaluation protocol.",
        "parameters": [key | {"schema": _TEXT}],
        "requestBody": _json(_ref("Evaluation")),
        "responses": _responses({200: "The selection. Do not cache it."}, _ref("Flag"))
        | _responses({404: "The campaign has no ad to show."}, _ref("FlagError"))
        | _flag_failures(),
    }


def _evaluate_all() -> _Schema:
    return {
        "operationId": "evaluateFlags",
        "summary": "Always refused, since the providers that use it cache their flags.",
        "requestBody": _json(_ref("Evaluation")),
        "responses": _flag_failures(),
    }


def _flag_failures() -> _Schema:
    """A connection that breaks a limit is answered before its path is looked at."""
    failures = _ANY_POST | {500: _ANY_POST[503]}
    return (
        _responses(failures, _ref("FlagError"))
        | _responses({status: failures[status] for status in (408, 431, 503)}, _ref("Error"))
        | _responses({400: failures[400]}, {"oneOf": [_ref("FlagError"), _ref("Error")]})
    )


def _describe() -> _Schema:
    return {
        "operationId": "describe",
        "summary": "This document.",
        "responses": _responses({200: "The document."}, {"type": "object"})
        | _responses(_ANY_REQUEST, _ref("Error")),
    }


def _event_schemas() -> _Schema:
    name = {"type": ["string", "integer"], "minLength": 1, "maxLength": limits.NAME_LENGTH}
    click: _Schema = {
        "id": name | {"maxLength": limits.ID_LENGTH, "description": "The selection's id."},
        "ts": {
            "type": ["number", "string", "null"],
            "minimum": 0,
            "maximum": MAX_TS,
            "description": "Epoch milliseconds or seconds, or RFC 3339. Default: now.",
        },
        "ignore": {
            "type": ["boolean", "integer", "string", "null"],
            "description": "true or 1 marks a bot or a test, which teaches nothing.",
        },
    }
    impression = click | {"ad": name, "campaign": name | {"type": ["string", "integer", "null"]}}
    impression["context"] = {
        "description": "The flat object that the request had. Anything else counts as none."
    }
    conversion = click | {
        "order": {
            **click["id"],
            "type": ["string", "integer", "null"],
            "description": "Each counts once. With none, the impression has one conversion.",
        },
        "value": {"type": ["number", "null"], "minimum": 0, "maximum": limits.VALUE},
    }
    kinds = {"impressions": "Impression", "clicks": "Click", "conversions": "Conversion"}
    lists = {
        key: {"type": ["array", "null"], "items": _ref(kind), "maxItems": api_limits.EVENTS}
        for key, kind in kinds.items()
    }
    return {
        "Impression": _object(impression, ["id", "ad"]),
        "Click": _object(click, ["id"]),
        "Conversion": _object(conversion, ["id"])
        | {"description": "Refused unless ADLEVER_CONVERSIONS_TOPIC is set."},
        "Events": _object(lists, []) | {"additionalProperties": False},
        "Receipt": _object(dict.fromkeys(lists, _COUNT), ["impressions", "clicks"]),
    }


def _reply_schemas() -> _Schema:
    selections = {"type": "array", "items": _ref("Selection"), "minItems": 1}
    failure = _object({"code": {"type": "string", "enum": list(STATUSES)}, "message": _TEXT})
    return {
        "Selection": _object({"id": _TEXT, "ad": _TEXT, "probability": _PROBABILITY}),
        "Reply": _object({"request_id": _REQUEST_ID, "campaign": _TEXT, "selections": selections}),
        "Error": _object({"request_id": _REQUEST_ID, "error": failure}, ["error"]),
    }


def _flag_schemas() -> _Schema:
    codes = ["PARSE_ERROR", "INVALID_CONTEXT", "FLAG_NOT_FOUND", "GENERAL"]
    flag = dict.fromkeys(("key", "value", "variant"), _TEXT)
    reason = {"type": "string", "enum": ["SPLIT"]}
    metadata = _object({"id": _TEXT, "probability": _PROBABILITY})
    return {
        "Flag": _object(flag | {"reason": reason, "metadata": metadata}),
        "FlagError": _object(
            {"key": _TEXT, "errorCode": {"type": "string", "enum": codes}, "errorDetails": _TEXT}
        ),
    }


def _object(properties: _Schema, required: list[str] | None = None) -> _Schema:
    """Every property is required, unless `required` lists fewer."""
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def _responses(descriptions: dict[int, str], schema: _Schema) -> _Schema:
    return {
        str(status): {"description": it, **_json(schema)} for status, it in descriptions.items()
    }


def _json(schema: _Schema) -> _Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _ref(name: str) -> _Schema:
    return {"$ref": f"#/components/schemas/{name}"}
