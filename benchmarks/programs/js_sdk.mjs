// An echo agent on @a2a-js/sdk, in memory, at the gateway's paths. Its argument is the port.
import { TaskState } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, jsonRpcHandler, restHandler } from "@a2a-js/sdk/server/express";
import express from "express";

const port = Number(process.argv[2]);
const status = (state) => ({ state, timestamp: new Date().toISOString() });

const echo = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const parts = userMessage.parts.filter((part) => part.content.$case === "text");
    const working = status(TaskState.TASK_STATE_WORKING);
    bus.publish(AgentEvent.task({ id: taskId, contextId, status: working, history: [userMessage], artifacts: [] }));
    const artifact = { artifactId: "text-delta", parts };
    bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, lastChunk: true }));
    bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: status(TaskState.TASK_STATE_COMPLETED) }));
    bus.finished();
  },
  async cancelTask() {},
};

const card = {
  name: "Echo",
  version: "1",
  capabilities: { streaming: true, extensions: [] },
  supportedInterfaces: ["JSONRPC", "HTTP+JSON"].map((protocolBinding) => ({
    url: `http://127.0.0.1:${port}/a2a/v1`,
    protocolBinding,
    protocolVersion: "1.0",
  })),
};
const options = {
  requestHandler: new DefaultRequestHandler(card, new InMemoryTaskStore(), echo),
  userBuilder: UserBuilder.noAuthentication,
};

express()
  .use("/a2a/v1", express.json({ limit: "1mb" }), jsonRpcHandler(options), restHandler(options))
  .listen(port, "127.0.0.1");
