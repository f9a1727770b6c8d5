import json

import pytest

import ortgen as og

TEMPLATE = """{{ bos_token }}
{% for message in messages %}
    {% if loop.index > 2 %}{% break %}{% endif %}
{{ message.role }}: {% generation %}{{ message.content }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if tools %}{{ tools | tojson }}{% endif %}
{% if add_generation_prompt %}assistant:{% endif %}"""
MESSAGES = [{"role": "user", "content": "<b>{{ 1 + 1 }}"}]
TOOLS = [{"name": "café<", "about": None}]


def test_lists_and_json_render_alike(folder):
    (folder / "chat_template.jinja").write_text(TEMPLATE, encoding="utf-8")
    tokenizer = og.Tokenizer(folder)
    expected = '<s>\nuser: <b>{{ 1 + 1 }}</s>\n[{"name": "café<", "about": null}]assistant:'
    assert tokenizer.apply_chat_template(MESSAGES, tools=TOOLS) == expected
    assert tokenizer.apply_chat_template(json.dumps(MESSAGES), tools=json.dumps(TOOLS)) == expected
    assert tokenizer.apply_chat_template(MESSAGES * 3, add_generation_prompt=False).endswith("</s>\n")


def test_where_templates_are_found(folder):
    def rendered(**options):
        return og.Tokenizer(folder).apply_chat_template(MESSAGES, **options)

    with pytest.raises(ValueError, match="no chat template"):
        rendered()
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps({"chat_template": "config"}))
    assert rendered() == "config"
    config.write_text(
        json.dumps({"chat_template": [{"name": name, "template": name} for name in ("default", "tool_use")]})
    )
    assert (rendered(), rendered(tools=TOOLS)) == ("default", "tool_use")
    (folder / "chat_template.jinja").write_text("file")
    assert (rendered(), rendered(template_str="given")) == ("file", "given")


def test_extra_variables_reach_the_template(folder):
    assert og.Tokenizer(folder).apply_chat_template(MESSAGES, template_str="{{ think }}", think=False) == "False"


@pytest.mark.parametrize(
    "messages, template, message",
    [
        ("hello", "", "list of dicts"),
        (["hello"], "", "list of dicts"),
        ([], "", "empty"),
        ([{"role": "user", "text": "hi"}], "", 'message 0 needs a "role" and a "content"'),
        (MESSAGES, "{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        (MESSAGES, "\n{% for %}", "syntax error on line 2"),
        (MESSAGES, "{{ messages.__class__.__name__ }}", "unsafe"),
        (MESSAGES, "{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_errors_name_the_cause(folder, messages, template, message):
    with pytest.raises(ValueError, match=message):
        og.Tokenizer(folder).apply_chat_template(messages, template_str=template)


def test_an_empty_template_means_the_models_own(folder):
    (folder / "chat_template.jinja").write_text("own")
    assert og.Tokenizer(folder).apply_chat_template(MESSAGES, template_str="", tools="") == "own"


def test_template_variables_last_until_they_are_replaced(folder):
    (folder / "chat_template.jinja").write_text("{{ x }}|{{ y }}|{{ messages | length }}")
    tokenizer = og.Tokenizer(folder)
    tokenizer.update_options(chat_template_kwargs='{"x": 1, "messages": []}')
    tokenizer.update_options(skip_special_tokens=False)
    for bad in ({"chat_template_kwargs": "[1]"}, {"chat_template_kwargs": ""}, {"chat_template_kwargs": {}, "z": 1}):
        with pytest.raises(ValueError, match="chat_template_kwargs"):
            tokenizer.update_options(**bad)
    assert tokenizer.apply_chat_template(MESSAGES) == "1||1"
    assert tokenizer.apply_chat_template(MESSAGES, x=2) == "2||1"
    tokenizer.update_options(chat_template_kwargs={"y": 3})
    assert tokenizer.apply_chat_template(MESSAGES) == "|3|1"


def test_a_cut_template_names_its_file(folder):
    (folder / "chat_template.jinja").write_text(TEMPLATE[:30], encoding="utf-8")
    with pytest.raises(og.ArgumentError, match=r"line 2.*chat_template\.jinja may be truncated"):
        og.Tokenizer(folder).apply_chat_template(MESSAGES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenize": True}, "tokenize is not supported"),
        ({"return_tensors": "np"}, "return_tensors is not supported"),
        ({"truncation": True, "max_length": 3}, "truncation is not supported"),
        ({"chat_template": "other"}, "not both"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "add_generation_prompt cannot"),
        ({"continue_final_message": True}, "drops or alters"),
        ({"continue_final_message": "plan"}, "needs text"),
    ],
)
def test_a_keyword_of_transformers_that_cannot_work_is_refused(folder, options, message):
    with pytest.raises(og.ArgumentError, match=message):
        og.Tokenizer(folder).apply_chat_template([{"role": "user", "content": "Hi"}], template_str="fixed", **options)
