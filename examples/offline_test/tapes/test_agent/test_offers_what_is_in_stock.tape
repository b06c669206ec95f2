steptape tape 1

[session]
recorded_as: "c9ad5f32db4614e9"
name: "test_offers_what_is_in_stock"
created_at: 1798204753.8301888

[step 0]
kind: "model"
status: "ok"
step_index: 0
turn_index: 0
agent_number: 0
agent: "main"
linked_by: "path"
api: "openai-chat"
upstream: "openai"
model: "gpt-4.1-mini"
query: "Do you have a kettle, or else a teapot?"
new_input: "Do you have a kettle, or else a teapot?"
text: ""
call: {"name":"count_stock","arguments":"{\"item\": \"kettle\"}","call_id":"call_835520919e25728785eb8283"}
http_status: 200
prompt_hash: "2f9315638d364b63"
context: {"system":20,"tools":52,"history":19,"results":0}
usage: {"input_tokens":91,"output_tokens":11,"cache_read_tokens":0,"reasoning_tokens":0}
cost_usd: 0.000054
started_at: 1798204754.0075636
latency_ms: 105.541

[step 0 request]
method: "POST"
path: "/v1/chat/completions"
header: ["accept","application/json"]
header: ["content-type","application/json"]
header: ["user-agent","OpenAI/Python 3.76.1"]
+ {"model":"gpt-4.1-mini"
+ ,"messages":[
+ {"role":"system","content":"You work in a tea shop. Today is 2026-12-25."}
+ ,{"role":"user","content":"Do you have a kettle, or else a teapot?"}
+ ]
+ ,"tools":[
+ {"type":"function","function":{"name":"count_stock","description":"How many of an item the shop has.","parameters":{"type":"object","properties":{"item":{"type":"string"}}}}}
+ ]
+ }

[step 0 response]
status: 200
header: ["content-type","application/json"]
pace: [[521,104.3]]
+ {"id":"chatcmpl-b670bf55087df81bfa4e9c94","object":"chat.completion","created":1798204754,"model":"gpt-4.1-mini","choices":[{"index":0,"message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_835520919e25728785eb8283","type":"function","function":{"name":"count_stock","arguments":"{\"item\": \"kettle\"}"}}]},"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":91,"completion_tokens":11,"total_tokens":102,"prompt_tokens_details":{"cached_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}}}

[step 1]
kind: "model"
status: "ok"
step_index: 1
turn_index: 0
agent_number: 0
agent: "main"
previous_step: 0
linked_by: "path"
api: "openai-chat"
upstream: "openai"
model: "gpt-4.1-mini"
query_of: 0
result: {"step":0,"position":0,"text":"0 in stock","latency_ms":26.42}
text: ""
call: {"name":"count_stock","arguments":"{\"item\": \"teapot\"}","call_id":"call_a8ac641f93ebca63dc1de35d"}
http_status: 200
prompt_hash: "2f9315638d364b63"
context: {"system":29,"tools":74,"history":48,"results":6}
usage: {"input_tokens":157,"output_tokens":11,"cache_read_tokens":0,"reasoning_tokens":0}
cost_usd: 0.0000804
started_at: 1798204754.1395247
latency_ms: 2.77

[step 1 request]
method: "POST"
path: "/v1/chat/completions"
header: ["accept","application/json"]
header: ["content-type","application/json"]
header: ["user-agent","OpenAI/Python 3.76.1"]
= step 0 request 1-4
+ ,{"content":null,"role":"assistant","tool_calls":[{"id":"call_835520919e25728785eb8283","function":{"arguments":"{\"item\": \"kettle\"}","name":"count_stock"},"type":"function"}]}
+ ,{"role":"tool","tool_call_id":"call_835520919e25728785eb8283","content":"0 in stock"}
= step 0 request 5-9

[step 1 response]
status: 200
header: ["content-type","application/json"]
pace: [[522,2.5]]
+ {"id":"chatcmpl-1de22c7efbcde92641f387dc","object":"chat.completion","created":1798204754,"model":"gpt-4.1-mini","choices":[{"index":0,"message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_a8ac641f93ebca63dc1de35d","type":"function","function":{"name":"count_stock","arguments":"{\"item\": \"teapot\"}"}}]},"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":157,"completion_tokens":11,"total_tokens":168,"prompt_tokens_details":{"cached_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}}}

[step 2]
kind: "model"
status: "ok"
step_index: 2
turn_index: 0
agent_number: 0
agent: "main"
previous_step: 1
linked_by: "path"
api: "openai-chat"
upstream: "openai"
model: "gpt-4.1-mini"
query_of: 0
result: {"step":1,"position":0,"text":"12 in stock","latency_ms":25.436}
text: "Kettles are sold out, but we have 12 teapots."
http_status: 200
prompt_hash: "2f9315638d364b63"
context: {"system":36,"tools":91,"history":80,"results":17}
usage: {"input_tokens":224,"output_tokens":13,"cache_read_tokens":0,"reasoning_tokens":0}
cost_usd: 0.0001104
started_at: 1798204754.1677315
latency_ms: 4.413

[step 2 request]
method: "POST"
path: "/v1/chat/completions"
header: ["accept","application/json"]
header: ["content-type","application/json"]
header: ["user-agent","OpenAI/Python 3.76.1"]
= step 1 request 1-6
+ ,{"content":null,"role":"assistant","tool_calls":[{"id":"call_a8ac641f93ebca63dc1de35d","function":{"arguments":"{\"item\": \"teapot\"}","name":"count_stock"},"type":"function"}]}
+ ,{"role":"tool","tool_call_id":"call_a8ac641f93ebca63dc1de35d","content":"12 in stock"}
= step 1 request 7-11

[step 2 response]
status: 200
header: ["content-type","application/json"]
pace: [[416,4.2]]
+ {"id":"chatcmpl-04927671f6d5db52ef2058dd","object":"chat.completion","created":1798204754,"model":"gpt-4.1-mini","choices":[{"index":0,"message":{"role":"assistant","content":"Kettles are sold out, but we have 12 teapots."},"finish_reason":"stop"}],"usage":{"prompt_tokens":224,"completion_tokens":13,"total_tokens":237,"prompt_tokens_details":{"cached_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}}}

[end]
