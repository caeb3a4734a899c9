# From schemathesis's report, a line for each request.
.ScenarioFinished.recorder // empty
| .cases as $cases
| .interactions // {}
| to_entries[]
| $cases[.key].value as $case
| .value.response as $answer
| {
    route: "\($case.method) \($case.path)",
    fits_the_document: ($case.meta.generation.mode == "positive"),
    status: ($answer.status_code // 0),
    detail: (if $answer.status_code == 422 then $answer.content["$base64"] | @base64d | fromjson.detail else "" end),
    request: "\(.value.request.uri) \($case.body)"[:500],
  }
