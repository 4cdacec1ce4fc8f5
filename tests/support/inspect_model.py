"""A scripted model for Inspect. Only the Python of `frameworks` can import this."""

from inspect_ai.model import ModelOutput, ModelUsage, get_model


def scripted(calls):
    """In each sample, it makes these `(tool, arguments)` calls in turn, and then ends."""

    def answer(messages, *_):
        turn = sum(message.role == "assistant" for message in messages)
        if turn < len(calls):
            output = ModelOutput.for_tool_call("mockllm", *calls[turn])
        else:
            output = ModelOutput.from_content("mockllm", "Done.")
        output.usage = ModelUsage()  # Counting tokens would download a vocabulary.
        return output

    return get_model("mockllm/model", custom_outputs=answer, memoize=False)
