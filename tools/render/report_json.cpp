#include "tools/render/json.h"
#include "tools/render/overview.h"

namespace vramtrace {
namespace {

void WritePools(JsonWriter& json, const DeviceResult& device, Kind kind) {
  const KindTotals& blocks = device.totals.Of(kind);
  uint64_t reserved_bytes = 0;
  for (const PoolState& pool : device.pools) reserved_bytes += pool.kind == kind ? pool.ReservedBytes() : 0;
  if (blocks.allocations == 0 && reserved_bytes == 0) return json.Value(nullptr);
  json.Object([&] {
    json.Field("allocations", blocks.allocations);
    json.Field("frees", blocks.Frees());
    json.Field("used_bytes", blocks.live_bytes);
    json.Field("peak_used_bytes", blocks.peak_bytes);
    json.Field("reserved_bytes", reserved_bytes);
  });
}

void WriteFramework(JsonWriter& json, const DeviceResult& device) {
  const KindTotals& tensors = device.totals.Of(Kind::kTensor);
  if (tensors.allocations == 0) return json.Value(nullptr);
  json.Object([&] {
    json.Field("allocations", tensors.allocations);
    json.Field("frees", tensors.Frees());
    json.Field("allocated_bytes", tensors.live_bytes);
    json.Field("peak_allocated_bytes", tensors.peak_bytes);
  });
}

void WriteKinds(JsonWriter& json, const DeviceTotals& totals) {
  json.Object([&] {
    for (size_t kind = 0; kind < kKindCount; ++kind) {
      const KindTotals& sum = totals.kinds[kind];
      if (sum.allocations == 0) continue;
      json.Key(kKindTraits[kind].name).Object([&] {
        json.Field("level", NameOf(kKindTraits[kind].level));
        json.Field("allocations", sum.allocations);
        json.Field("frees", sum.Frees());
        json.Field("live_bytes", sum.live_bytes);
        json.Field("peak_bytes", sum.peak_bytes);
      });
    }
  });
}

void WriteDevice(JsonWriter& json, const DeviceResult& device) {
  const KindTotals physical = PhysicalTotals(device.totals);
  json.Field("ordinal", device.info.ordinal);
  json.Field("uuid", Known(device.info.uuid));
  json.Field("name", Known(device.info.name));
  json.Field("total_bytes", Known(device.info.total_bytes));
  json.Field("limit_bytes", Known(device.info.limit_bytes));
  json.Field("live_bytes", device.end.live_bytes);
  json.Field("peak_bytes", device.peak_bytes);
  json.Field("peak_time_us", Known(device.peak_us));
  json.Field("peak_range", JoinPath(device.peak_range));
  json.Field("allocations", physical.allocations);
  json.Field("frees", physical.Frees());
  json.Field("failures", device.totals.failures);
  json.Field("recovered_ooms", device.totals.recovered_incidents);
  WritePools(json.Key("pool"), device, Kind::kPoolBlock);
  WritePools(json.Key("graph"), device, Kind::kGraphBlock);
  WriteFramework(json.Key("framework"), device);
  WriteKinds(json.Key("kinds"), device.totals);
  WriteShares(json.Key("shares"), device.end.shares);
  WriteHolders(json.Key("holders"), device.end.holders);
  json.Field("idle_bytes", device.end.idle_bytes);
  WriteHolders(json.Key("peak_holders"), device.peak.holders);
  json.Field("peak_idle_bytes", device.peak.idle_bytes);
  WriteHolders(json.Key("objects"), device.objects);
  WriteSamplesJson(json.Key("samples"), device.samples);
}

void WriteAudit(JsonWriter& json, const AuditResult& audit) {
  if (!audit.totals.active) return json.Value(nullptr);
  json.Object([&] {
    json.Field("allocations", audit.totals.allocations);
    json.Field("frees", audit.totals.releases);
    json.Field("static_variables", audit.totals.static_variables);
    json.Field("static_bytes", audit.totals.static_bytes);
    json.Field("pool_records", audit.totals.pool_records);
    json.Field("pool_peak_bytes", audit.totals.pool_peak_bytes);
    json.Field("unseen_allocations",
               audit.totals.overflowed ? std::nullopt : std::optional(audit.unseen_allocations));
    json.Field("unseen_bytes", audit.totals.overflowed ? std::nullopt : std::optional(audit.unseen_bytes));
  });
}

void WriteProcess(JsonWriter& json, const ProcessResult& process) {
  WriteProcessFields(json, process);
  json.Field("local_rank", process.identity.local_rank);
  json.Field("world_size", process.identity.world_size);
  json.Field("job", process.identity.job);
  json.Field("restart", process.identity.restart);
  json.Field("program", process.info.program);
  json.Field("parent_pid", process.info.parent_pid);
  json.Field("status", StatusName(process.status));
  json.Field("exit_status",
             process.status == Status::kCompleted ? std::optional(process.exit_status & 0xff) : std::nullopt);
  json.Field("exact", process.exact);
  json.Field("lost_events", process.lost_events);
  json.Field("events", process.progress.events);
  json.Field("start_time_us", process.info.start_wall_us);
  json.Field("end_time_us", process.end_us);
  json.Field("rotations", std::max<uint64_t>(process.progress.segment, 1) - 1);
  json.Field("pruned_bytes", process.progress.pruned_bytes);
  json.Field("slow_calls", process.slow_calls.count);
  json.Field("pinned_live_bytes", process.PinnedBytes());
  json.Field("managed_live_bytes", process.host.Of(Kind::kManaged).live_bytes);
  WriteKinds(json.Key("host_kinds"), process.host);
  WriteHolders(json.Key("host_holders"), process.host_holders);
  WriteAudit(json.Key("cupti"), process.audit);
  WriteSamplesJson(json.Key("host_samples"), process.host_samples);
  WriteNoticeFields(json, process);
  json.Key("environment").Object([&] {
    for (const Variable& variable : process.info.environment) json.Field(variable.name, variable.value);
  });
  json.Key("devices").Array(
      process.devices, [&](const DeviceResult& device) { json.Object([&] { WriteDevice(json, device); }); });
}

}  // namespace

void WriteReportFields(JsonWriter& json, const JobResult& job) {
  WriteOverviewJson(json.Key("summary"), job.overview);
  json.Field("world_size", job.world_size);
  json.Field("missing_ranks", job.missing_ranks);
  json.Key("processes").Array(job.processes, [&](const ProcessResult& process) {
    json.Object([&] { WriteProcess(json, process); });
  });
}

void WriteReportJson(const JobResult& job, std::ostream& out, const std::function<void(JsonWriter&)>& more) {
  WriteDocument(job, out, [&](JsonWriter& json) {
    if (more) more(json);
    WriteReportFields(json, job);
  });
}

}  // namespace vramtrace
