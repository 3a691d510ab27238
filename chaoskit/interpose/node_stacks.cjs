// Node loads this before a program whose call site is sought: see managed_stacks.py.
//
// No signal can ask a thread that is in a system call for its JavaScript stack. So before each call of the file
// system, this writes the stacks of all such calls that are under way to a file.
"use strict";
const fs = require("fs");
const binding = process.binding("fs");
const file = `${process.env.CHAOSKIT_STACK}.${process.pid}`;
const underWay = new Set();
let isWriting = false;

function save() {
  isWriting = true;
  try {
    fs.writeFileSync(file, JSON.stringify([...underWay]));
  } finally {
    isWriting = false;
  }
}

function watched(original) {
  return function (...args) {
    if (isWriting) return original.apply(this, args);
    const request = args.find((each) => each instanceof binding.FSReqCallback);
    const call = { stack: new Error().stack, blocks: !request && !args.includes(binding.kUsePromises) };
    const end = () => underWay.delete(call) && save();
    underWay.add(call);
    save();
    if (request) {
      const complete = request.oncomplete;
      request.oncomplete = function (...results) {
        end();
        return complete.apply(this, results);
      };
    }
    try {
      const result = original.apply(this, args);
      if (result instanceof Promise) result.then(end, end);
      return result;
    } finally {
      if (call.blocks) end();
    }
  };
}

if (require("worker_threads").isMainThread) {
  Error.stackTraceLimit = 40;
  for (const [name, value] of Object.entries(binding)) {
    const isCall = typeof value === "function" && /^[a-z]/.test(name) && !/stat|^internal|^legacy|^get/i.test(name);
    if (isCall) binding[name] = watched(value);
  }
}
