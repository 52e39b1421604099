"use strict";

const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("omm").get("command"), args: ["lsp"] };
  client = new LanguageClient("omm", server, { documentSelector: [{ language: "omm" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
