// Drives the class that `useChat` wraps. test_chat.py scripts the model's replies, in this order.
import assert from "node:assert/strict";
import { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithToolCalls, validateUIMessages } from "ai";

const [url, token, staffToken, scope] = process.argv.slice(2);
const api = `${url}/v1/agents/front/chat`;
const bearer = (it) => ({ Authorization: `Bearer ${it}` });
const askedOfBrowser = [];

function open(messages = []) {
  const state = {
    status: "ready",
    messages,
    pushMessage: (it) => (state.messages = [...state.messages, it]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (at, it) => (state.messages = state.messages.with(at, structuredClone(it))),
    snapshot: structuredClone,
  };
  const chat = new (class extends AbstractChat {})({
    id: "c",
    state,
    transport: new DefaultChatTransport({ api, headers: bearer(token) }),
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithToolCalls,
    onToolCall({ toolCall }) {
      askedOfBrowser.push([toolCall.toolName, toolCall.input]);
      chat.addToolOutput({ tool: toolCall.toolName, toolCallId: toolCall.toolCallId, output: "Paris" });
    },
  });
  return chat;
}

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 10));
}

const outline = (message) =>
  message.parts.filter((it) => it.type !== "step-start").map((it) => it.text?.trim() ?? `${it.type} ${it.state ?? ""}`.trim());
const chat = open();
const expectLast = (...parts) => assert.deepEqual([chat.error, outline(chat.lastMessage)], [undefined, parts]);

const notes = { type: "file", mediaType: "text/plain", filename: "notes.txt", url: `data:text/plain;base64,${btoa("The parcel was wet.")}` };
await chat.sendMessage({ text: "What happened?", files: [notes] });
expectLast("Looking.", "tool-look_up output-available", "It was wet.", "source-document");
assert.equal(chat.lastMessage.parts.at(-1).title, "notes.txt");

await chat.regenerate();
expectLast("It got wet.", "source-document");

await chat.sendMessage({ text: "Where am I?" });
await until(() => chat.error || chat.lastMessage.metadata?.status === "done");
expectLast("One moment.", "tool-locate output-available", "You are in Paris.");
await until(() => chat.status === "ready");

await chat.sendMessage({ text: "Refund me." });
expectLast("Asking.", "data-waiting");
const [waiting] = chat.lastMessage.parts.at(-1).data.calls;
const { session } = await (await fetch(`${api}/c`, { headers: bearer(token) })).json();
await fetch(`${url}/v1/agents/front/sessions/${session}/approvals?scope=${scope}`, {
  method: "POST",
  headers: { ...bearer(staffToken), "content-type": "application/json" },
  body: JSON.stringify({ approve: [waiting.toolCallId] }),
});
await chat.resumeStream();
assert.deepEqual(outline(chat.lastMessage).filter((it) => !it.includes("code_execution")), ["Asking.", "tool-refund output-available", "Refunded.", "data-file", "file"]);
assert.equal(await (await fetch(chat.lastMessage.parts.at(-1).url)).text(), "5 cents");

const before = chat.messages;
await chat.regenerate();
assert.match(chat.error.message, /already changed something/);
chat.clearError();
chat.messages = before;

const sending = chat.sendMessage({ text: "Talk." });
await until(() => outline(chat.lastMessage)[0]?.startsWith("word"));
await chat.stop();
await sending;
await chat.resumeStream();
expectLast("word ".repeat(40).trim());

const { messages } = await (await fetch(`${api}/c`, { headers: bearer(token) })).json();
const reloaded = open(await validateUIMessages({ messages }));
await reloaded.resumeStream();
const texts = (it) => it.messages.map(({ id, parts }) => [id, ...parts.flatMap((part) => part.text?.trim() ?? [])]);
assert.deepEqual(texts(reloaded), texts(chat));
assert.equal(chat.messages.length, 8);
assert.deepEqual(askedOfBrowser, [["locate", { precise: true }]]);
console.log("all passed");
