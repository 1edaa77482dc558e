const verdictOf = (checkpoint) => `${checkpoint.kept ? "kept" : "due for deletion"}: ${checkpoint.reason}`;

class CheckpointsView {
  table = trialTable("checkpoints", (checkpoint) => checkpoint.trial);

  draw() {
    const { storage, trials } = state.data;
    const { checkpoints } = storage;
    byId("storage").replaceChildren(
      tile(readableBytes(storage.used), `used by ${plural(checkpoints.length, "checkpoint")}`),
      tile(readableBytes(storage.shared), "saved by sharing unchanged tensors"),
      tile(readableBytes(storage.freed), `freed by deleting ${plural(storage.committed - checkpoints.length, "checkpoint")}`),
      tile(grouped(storage.skipped), "superseded before they were written"),
    );
    const columns = [
      { name: "trial", value: (each) => trials[each.trial].label },
      { name: "checkpoint", value: (each) => each.name },
      { name: "iter", value: (each) => each.iteration },
      { name: "size", value: (each) => each.bytes, text: (each) => readableBytes(each.bytes) },
      { name: "shared", value: (each) => each.shared, text: (each) => readableBytes(each.shared) },
      { name: "why", value: verdictOf },
    ];
    const shown = checkpoints.filter((each) => trials[each.trial].isShown);
    this.table.show(columns, shown, checkpoints.length ? "No checkpoint passes the filter." : "There is no checkpoint.");
  }
}
