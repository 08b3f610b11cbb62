// Arrays, registered memory, pools, virtual memory, and memory that is shared.
#include <sys/mman.h>
#include <unistd.h>

#include "memory_helpers.h"

OLD_VARIANT(cuMemHostRegister, void*, size_t, unsigned);
OLD_VARIANT(cuIpcOpenMemHandle, CUdeviceptr*, CUipcMemHandle, unsigned);

namespace {

constexpr auto kByDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

void* AsPointer(uintptr_t value) { return reinterpret_cast<void*>(value); }

CUarrayMapInfo Tile(CUarray array, unsigned column) {
  CUarrayMapInfo tile{.resourceType = CU_RESOURCE_TYPE_ARRAY,
                      .memOperationType = CU_MEM_OPERATION_TYPE_UNMAP};
  tile.resource.array = array;
  tile.subresource.sparseLevel.offsetX = column;
  return tile;
}

// Afterwards the array alone keeps the memory.
void Back(CUarrayMapInfo tile, size_t bytes) {
  tile.memOperationType = CU_MEM_OPERATION_TYPE_MAP;
  tile.memHandle.memHandle = NewMemory(bytes);
  CHECK(cuMemMapArrayAsync(&tile, 1, nullptr));
  CHECK(cuMemRelease(tile.memHandle.memHandle));
}

}  // namespace

SCENARIO(arrays, kAnywhere) {
  UseDevice();
  const CUDA_ARRAY_DESCRIPTOR flat{1024, 512, CU_AD_FORMAT_HALF, 2};
  const CUDA_ARRAY3D_DESCRIPTOR volume{64, 32, 16, CU_AD_FORMAT_FLOAT, 1, 0};
  const CUDA_ARRAY3D_DESCRIPTOR layers{8, 4, 3, CU_AD_FORMAT_UNSIGNED_INT8, 4, CUDA_ARRAY3D_LAYERED};
  CUarray arrays[3]{};
  CUmipmappedArray mipmapped[2]{};
  CHECK(cuArrayCreate(&arrays[0], &flat));
  CHECK(cuArrayCreate(&arrays[1], &flat));
  CHECK(cuArray3DCreate(&arrays[2], &volume));
  CHECK(cuMipmappedArrayCreate(&mipmapped[0], &volume, 2));
  CHECK(cuMipmappedArrayCreate(&mipmapped[1], &layers, 4));
  CHECK(cuArrayDestroy(arrays[0]));
  CHECK(cuMipmappedArrayDestroy(mipmapped[0]));
  Expect("devices.0.live_bytes", 2 * kMiB + 128 * kKiB + (8 * 4 + 4 * 2 + 2 + 1) * 3 * 4);
  Expect("devices.0.allocations", 5);
  Expect("devices.0.frees", 2);
  Expect("devices.0.holders.0.estimated", 1);
}

SCENARIO(sparse_arrays, kOnSimulator) {
  UseDevice();
  const CUDA_ARRAY3D_DESCRIPTOR shape{4096, 4096, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SPARSE};
  CUarray arrays[2]{};
  for (CUarray& array : arrays) CHECK(cuArray3DCreate(&array, &shape));
  Back(Tile(arrays[0], 0), 2 * kMiB);
  Back(Tile(arrays[0], 128), 4 * kMiB);
  Back(Tile(arrays[0], 128), 8 * kMiB);
  Back(Tile(arrays[1], 0), 16 * kMiB);
  CUarrayMapInfo first = Tile(arrays[0], 0);
  CHECK(cuMemMapArrayAsync(&first, 1, nullptr));
  CHECK(cuArrayDestroy(arrays[1]));
  Expect("devices.0.live_bytes", 8 * kMiB);
  Expect("devices.0.allocations", 4);
}

SCENARIO(registered, kAnywhere) {
  UseDevice();
  auto* memory =
      static_cast<char*>(mmap(nullptr, 7 * kMiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  CHECK(cuMemHostRegister(memory, kMiB, 0));
  CHECK(cuMemHostRegister(memory + kMiB, 2 * kMiB, 0));
  CHECK(old_cuMemHostRegister(memory + 3 * kMiB, 4 * kMiB, 0));
  CHECK_FAILS(cuMemHostRegister(memory, kMiB, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  CHECK(cuMemHostUnregister(memory + kMiB));
  Expect("pinned_live_bytes", 5 * kMiB);
  Expect("devices.0.live_bytes", 0);
}

SCENARIO(managed_residency, kOnSimulator) {
  UseDevice();
  CUstream stream = NewStream();
  CUdeviceptr address = 0;
  size_t bytes = 16 * kGiB;
  size_t first = 0;
  CUmemLocation device = OnDevice();
  CHECK(cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
  // Whether or not the driver can move it, it is no device memory.
  cuMemPrefetchBatchAsync(&address, &bytes, 1, &device, &first, 1, 0, stream);
  cuMemDiscardBatchAsync(&address, &bytes, 1, 0, stream);
  cuMemDiscardAndPrefetchBatchAsync(&address, &bytes, 1, &device, &first, 1, 0, stream);
  Expect("managed_live_bytes", 16 * kGiB);
  Expect("devices.0.peak_bytes", 0);
}

SCENARIO(pool_threshold_and_trim, kAnywhere) {
  UseDevice();
  CUstream stream = NewStream();
  CUmemoryPool pools[] = {NewPool(), NewPool(), NewPool()};
  cuuint64_t keep_all = UINT64_MAX;
  for (int i : {0, 1}) CHECK(cuMemPoolSetAttribute(pools[i], CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
  for (CUmemoryPool pool : pools) CHECK(cuMemFreeAsync(AllocateOn(stream, 200 * kMiB, pool), stream));
  CHECK(cuStreamSynchronize(stream));
  CHECK(cuMemPoolTrimTo(pools[1], 64 * kMiB));
  const uint64_t reserved = ReservedBy(pools[0]) + ReservedBy(pools[1]) + ReservedBy(pools[2]);
  CHECK(ReservedBy(pools[0]) < 200 * kMiB);
  Expect("devices.0.pool.used_bytes", 0);
  Expect("devices.0.pool.reserved_bytes", reserved);
  Expect("devices.0.idle_bytes", reserved);
}

SCENARIO(pool_shrinks_at_each_kind_of_sync, kOnSimulator) {
  CUcontext context = UseDevice();
  CUevent event = nullptr;
  CHECK(cuEventCreate(&event, 0));
  // A reserve that was thought to be there still would raise the peak.
  const auto churn = [](auto synchronize) {
    CHECK(cuMemFreeAsync(AllocateOn(nullptr, 100 * kMiB), nullptr));
    CHECK(synchronize());
    CHECK(cuMemFree(Allocate(kGiB)));
  };
  churn([] { return cuStreamSynchronize(nullptr); });
  churn([] { return cuCtxSynchronize(); });
  churn([&] { return cuCtxSynchronize_v2(context); });
  churn([&] { return cuEventSynchronize(event); });
  Expect("devices.0.peak_bytes", kGiB);
}

SCENARIO(pool_requests_repeat, kAnywhere) {
  UseDevice();
  CUstream stream = NewStream();
  for (int step = 0; step < 1000; ++step) {
    const CUdeviceptr batch = AllocateOn(stream, 3 * kMiB);
    for (const size_t bytes : {kMiB, 20 * kMiB, 5 * kMiB})
      CHECK(cuMemFreeAsync(AllocateOn(stream, bytes), stream));
    CHECK(cuMemFreeAsync(batch, stream));
  }
  CUmemoryPool pool = nullptr;
  CHECK(cuDeviceGetMemPool(&pool, 0));
  Expect("devices.0.peak_bytes", ReservedBy(pool));
}

SCENARIO(pool_grows_for_a_request_that_repeats, kOnSimulator) {
  UseDevice();
  CUmemoryPool pool = NewPool();
  const CUdeviceptr first = AllocateOn(nullptr, 201 * kMiB, pool);
  CHECK(cuMemFreeAsync(first, nullptr));
  // The plain block keeps the pool's other one from taking the address.
  const CUdeviceptr in_its_place = Allocate(201 * kMiB);
  AllocateOn(nullptr, 150 * kMiB, pool);
  CHECK(cuMemFree(in_its_place));
  CHECK(AllocateOn(nullptr, 201 * kMiB, pool) != first);
  CHECK(cuMemFree(Allocate(kGiB)));
  Expect("devices.0.peak_bytes", kGiB + ReservedBy(pool));
}

SCENARIO(request_repeats_in_another_pool, kOnSimulator) {
  UseDevice();
  CUmemoryPool first = nullptr;
  CHECK(cuDeviceGetMemPool(&first, 0));
  CHECK(cuMemFreeAsync(AllocateOn(nullptr, 256 * kMiB), nullptr));
  CUmemoryPool second = NewPool();
  CHECK(cuDeviceSetMemPool(0, second));
  CHECK(cuMemFreeAsync(AllocateOn(nullptr, 256 * kMiB), nullptr));
  Expect("devices.0.peak_bytes", ReservedBy(first) + ReservedBy(second));
}

SCENARIO(request_repeats_on_another_device, kDriven) {
  for (const int device : {0, 1}) {
    UseDevice(device);
    CHECK(cuMemFreeAsync(AllocateOn(nullptr, 256 * kMiB), nullptr));
  }
}

SCENARIO(pool_blocks_freed_plainly_never_filled_it, kOnSimulator) {
  UseDevice();
  CUmemoryPool pool = NewPool();
  const auto take = [&] { return AllocateOn(nullptr, 256 * kMiB, pool); };
  for (int i = 0; i < 2; ++i) CHECK(cuMemFree(take()));
  CHECK(cuMemFreeAsync(take(), nullptr));
  // So that the pool's second address has been handed out too.
  const CUdeviceptr in_the_way = Allocate(256 * kMiB);
  CHECK(cuMemFreeAsync(take(), nullptr));
  CHECK(cuMemFree(in_the_way));
  CHECK(cuMemFreeAsync(take(), nullptr));
  for (const CUdeviceptr block : {take(), take()}) CHECK(cuMemFreeAsync(block, nullptr));
  CHECK(cuMemFree(Allocate(2 * kGiB)));
  Expect("devices.0.peak_bytes", 2 * kGiB + ReservedBy(pool));
}

SCENARIO(current_pool, kAnywhere) {
  UseDevice();
  CUmemoryPool own = NewPool();
  CUmemoryPool current = nullptr;
  CUmemoryPool initial = nullptr;
  CHECK(cuDeviceGetDefaultMemPool(&initial, 0));
  CHECK(cuDeviceSetMemPool(0, own));
  CHECK(cuDeviceGetMemPool(&current, 0));
  CHECK(current != own);
  AllocateOn(nullptr, 40 * kMiB);
  CHECK(cuDeviceSetMemPool(0, initial));
  const CUdeviceptr freed_plainly = AllocateOn(nullptr, 10 * kMiB);
  CHECK(cuStreamSynchronize(nullptr));
  CHECK(cuMemFree(freed_plainly));
  CHECK(cuStreamSynchronize(nullptr));
  Expect("devices.0.pool.used_bytes", 40 * kMiB);
  Expect("devices.0.pool.reserved_bytes", ReservedBy(own) + ReservedBy(initial));
}

SCENARIO(pool_destruction_waits_for_blocks, kOnSimulator) {
  UseDevice();
  CUmemoryPool emptied = NewPool();
  const CUdeviceptr last_block = AllocateOn(nullptr, 100 * kMiB, emptied);
  CHECK(cuMemPoolDestroy(emptied));
  CHECK(cuMemFreeAsync(last_block, nullptr));

  CUmemoryPool held = NewPool();
  AllocateOn(nullptr, kMiB, held);
  Expect("devices.0.live_bytes", ReservedBy(held));
  CHECK(cuMemPoolDestroy(held));

  CUmemoryPool initial = nullptr;
  CHECK(cuDeviceGetDefaultMemPool(&initial, 0));
  CHECK_FAILS(cuMemPoolDestroy(initial), CUDA_ERROR_INVALID_VALUE);
  Expect("devices.0.kinds.memory_pool.frees", 2);
}

SCENARIO(host_and_managed_pools, kOnSimulator) {
  UseDevice();
  CUmemLocation host = kOnHost;
  CUmemLocation device = OnDevice();
  CUmemoryPool pinned = nullptr;
  CUmemoryPool managed = nullptr;
  CHECK(cuMemSetMemPool(&host, CU_MEM_ALLOCATION_TYPE_PINNED, NewPool(host)));
  CHECK(cuMemGetMemPool(&pinned, &host, CU_MEM_ALLOCATION_TYPE_PINNED));
  CHECK(cuMemGetDefaultMemPool(&managed, &device, CU_MEM_ALLOCATION_TYPE_MANAGED));
  for (CUmemoryPool pool : {pinned, managed}) CHECK(cuMemFreeAsync(AllocateOn(nullptr, kMiB, pool), nullptr));
  AllocateOn(nullptr, 3 * kMiB, pinned);
  AllocateOn(nullptr, 5 * kMiB, managed);
  CHECK(cuDevicePrimaryCtxReset(0));
  Expect("pinned_live_bytes", 3 * kMiB);
  Expect("managed_live_bytes", 5 * kMiB);
  Expect("devices.0.peak_bytes", 0);
}

SCENARIO(vmm_lasts_until_the_last_reference, kAnywhere) {
  UseDevice();
  const CUdeviceptr base = ReserveAddresses(kGiB);
  const auto mapped = [](CUdeviceptr address, size_t bytes) {
    const CUmemGenericAllocationHandle handle = NewMemory(bytes);
    CHECK(cuMemMap(address, bytes, 0, handle, 0));
    return handle;
  };
  CHECK(cuMemRelease(mapped(base, 2 * kMiB)));

  mapped(base + 64 * kMiB, 4 * kMiB);
  CHECK(cuMemUnmap(base + 64 * kMiB, 4 * kMiB));

  const CUmemGenericAllocationHandle twice = mapped(base + 128 * kMiB, 8 * kMiB);
  CHECK(cuMemMap(base + 192 * kMiB, 8 * kMiB, 0, twice, 0));
  CHECK(cuMemRelease(twice));
  CHECK(cuMemUnmap(base + 128 * kMiB, 8 * kMiB));

  CUmemGenericAllocationHandle retained = mapped(base + 256 * kMiB, 16 * kMiB);
  CHECK(cuMemRetainAllocationHandle(&retained, AsPointer(base + 259 * kMiB)));
  CHECK(cuMemUnmap(base + 256 * kMiB, 16 * kMiB));
  CHECK(cuMemRelease(retained));

  CHECK(cuMemRelease(mapped(base + 512 * kMiB, 32 * kMiB)));
  CHECK(cuMemUnmap(base + 512 * kMiB, 32 * kMiB));
  Expect("devices.0.live_bytes", 30 * kMiB);
  Expect("devices.0.allocations", 5);
  Expect("devices.0.frees", 1);
}

SCENARIO(one_unmap_over_many_mappings, kAnywhere) {
  UseDevice();
  const CUdeviceptr base = ReserveAddresses(64 * kMiB);
  for (size_t i = 0; i < 10; ++i) {
    const CUmemGenericAllocationHandle handle = NewMemory(2 * kMiB);
    CHECK(cuMemMap(base + i * 2 * kMiB, 2 * kMiB, 0, handle, 0));
    CHECK(cuMemRelease(handle));
  }
  CHECK(cuMemUnmap(base + 2 * kMiB, 14 * kMiB));
  CHECK(cuMemAddressFree(ReserveAddresses(kGiB), kGiB));
  Expect("devices.0.live_bytes", 6 * kMiB);
  Expect("devices.0.peak_bytes", 20 * kMiB);
  Expect("devices.0.frees", 7);
  Expect("devices.0.kinds.address_range.live_bytes", 64 * kMiB);
}

SCENARIO(multicast_binds_existing_memory, kOnSimulator) {
  UseDevice();
  const CUmulticastObjectProp properties{.numDevices = 1, .size = 8 * kMiB};
  CUmemGenericAllocationHandle team = 0;
  CHECK(cuMulticastCreate(&team, &properties));
  const CUmemGenericAllocationHandle memory[] = {NewMemory(2 * kMiB), NewMemory(4 * kMiB)};
  const CUdeviceptr base = ReserveAddresses(kGiB);
  CHECK(cuMemMap(base, 4 * kMiB, 0, memory[1], 0));
  CHECK(cuMulticastBindMem(team, 0, memory[0], 0, 2 * kMiB, 0));
  CHECK(cuMulticastBindAddr(team, 2 * kMiB, base, 4 * kMiB, 0));
  CHECK(cuMemMap(base + 64 * kMiB, 8 * kMiB, 0, team, 0));
  CHECK(cuMulticastUnbind(team, 0, 0, 2 * kMiB));
  CHECK(cuMemRelease(memory[0]));
  Expect("devices.0.live_bytes", 4 * kMiB);
  Expect("devices.0.peak_bytes", 6 * kMiB);
}

// On hardware the importer has to be another process.
SCENARIO(imports_are_not_owned, kOnSimulator) {
  UseDevice();
  CUipcMemHandle shared{};
  CUdeviceptr opened = 0;
  CHECK(cuIpcGetMemHandle(&shared, Allocate(2 * kMiB)));
  CHECK(cuIpcOpenMemHandle(&opened, shared, 0));
  CHECK(old_cuIpcOpenMemHandle(&opened, shared, 0));
  CHECK(cuIpcCloseMemHandle(opened));

  int descriptor = -1;
  CUmemGenericAllocationHandle imported = 0;
  CHECK(cuMemExportToShareableHandle(&descriptor, NewMemory(4 * kMiB, OnDevice(), kByDescriptor),
                                     kByDescriptor, 0));
  CHECK(cuMemImportFromShareableHandle(&imported, AsPointer(descriptor), kByDescriptor));
  CHECK(cuMemMap(ReserveAddresses(kGiB), 4 * kMiB, 0, imported, 0));
  CHECK(cuMemRelease(imported));
  close(descriptor);

  CUmemoryPool pool = NewPool(OnDevice(), kByDescriptor);
  CUmemoryPool foreign_pool = nullptr;
  CUmemPoolPtrExportData pointer{};
  CHECK(cuMemPoolExportToShareableHandle(&descriptor, pool, kByDescriptor, 0));
  CHECK(cuMemPoolImportFromShareableHandle(&foreign_pool, AsPointer(descriptor), kByDescriptor, 0));
  CHECK(cuMemPoolExportPointer(&pointer, AllocateOn(nullptr, 8 * kMiB, pool)));
  CHECK(cuMemPoolImportPointer(&opened, foreign_pool, &pointer));
  CHECK(cuMemFree(opened));
  CHECK(cuMemPoolDestroy(foreign_pool));

  Expect("devices.0.live_bytes", 6 * kMiB + ReservedBy(pool));
  Expect("devices.0.allocations", 2);
  Expect("devices.0.kinds.imported.allocations", 2);
  Expect("devices.0.kinds.imported.frees", 1);
  Expect("devices.0.kinds.imported_vmm.frees", 0);
}

SCENARIO(external_memory, kOnSimulator) {
  UseDevice();
  const CUDA_EXTERNAL_MEMORY_HANDLE_DESC source{.type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
                                                .size = kGiB};
  const CUDA_EXTERNAL_MEMORY_BUFFER_DESC part{.size = kMiB};
  const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC image{.arrayDesc = {64, 64, 0, CU_AD_FORMAT_FLOAT, 1},
                                                        .numLevels = 1};
  CUexternalMemory memory = nullptr;
  CUdeviceptr buffer = 0;
  CUmipmappedArray array = nullptr;
  CHECK(cuImportExternalMemory(&memory, &source));
  CHECK(cuExternalMemoryGetMappedBuffer(&buffer, memory, &part));
  CHECK(cuExternalMemoryGetMappedMipmappedArray(&array, memory, &image));
  CHECK(cuMemFree(buffer));
  CHECK(cuMipmappedArrayDestroy(array));
  CHECK(cuDestroyExternalMemory(memory));
  Expect("devices.0.peak_bytes", 0);
  for (const std::string kind : {"external", "imported", "imported_array"})
    Expect("devices.0.kinds." + kind + ".frees", 1);
}

SCENARIO(failed_frees_change_nothing, kOnSimulator) {
  CUcontext primary = UseDevice();
  const CUdeviceptr plain = Allocate(2 * kMiB);
  void* pinned = nullptr;
  CHECK(cuMemAllocHost(&pinned, kMiB));
  const CUdeviceptr base = ReserveAddresses(kGiB);
  const CUmemGenericAllocationHandle handle = NewMemory(4 * kMiB);
  CHECK(cuMemMap(base, 4 * kMiB, 0, handle, 0));
  CHECK(cuMemRelease(handle));

  CHECK_FAILS(cuMemFreeHost(AsPointer(plain)), CUDA_ERROR_INVALID_VALUE);
  CHECK_FAILS(cuIpcCloseMemHandle(plain), CUDA_ERROR_INVALID_VALUE);
  CHECK_FAILS(cuMemFree(plain + 512), CUDA_ERROR_INVALID_VALUE);
  CHECK_FAILS(cuMemFree(reinterpret_cast<CUdeviceptr>(pinned)), CUDA_ERROR_INVALID_VALUE);
  CHECK_FAILS(cuMemUnmap(base, 8 * kMiB), CUDA_ERROR_INVALID_VALUE);
  CHECK_FAILS(cuMemRelease(handle), CUDA_ERROR_INVALID_VALUE);
  CHECK_FAILS(cuMemAddressFree(base, kGiB), CUDA_ERROR_INVALID_VALUE);
  CHECK_FAILS(cuCtxDestroy(primary), CUDA_ERROR_INVALID_CONTEXT);
  Expect("devices.0.live_bytes", 6 * kMiB);
  Expect("devices.0.frees", 0);
  Expect("pinned_live_bytes", kMiB);
}

SCENARIO(odd_arguments, kOnSimulator) {
  CHECK(cuInit(0));
  CUdeviceptr address = 0;
  CHECK_FAILS(cuMemAlloc(&address, kMiB), CUDA_ERROR_INVALID_CONTEXT);
  CHECK_FAILS(cuMemAllocAsync(&address, kMiB, nullptr), CUDA_ERROR_INVALID_CONTEXT);
  NewMemory(2 * kMiB);
  NewMemory(4 * kMiB, kOnHost);

  UseDevice();
  CUarray array = nullptr;
  CUmemoryPool pool = nullptr;
  CUmemGenericAllocationHandle handle = 0;
  for (const CUresult result :
       {cuMemAlloc(nullptr, kMiB), cuMemAllocPitch(&address, nullptr, 64, 64, 4),
        cuMemAllocHost(nullptr, kMiB), cuMemAllocAsync(nullptr, kMiB, nullptr),
        cuMemHostRegister(nullptr, kMiB, 0), cuArrayCreate(&array, nullptr),
        cuMemCreate(&handle, 2 * kMiB, nullptr, 0), cuMemPoolCreate(&pool, nullptr),
        cuMemPoolDestroy(nullptr), cuMemMapArrayAsync(nullptr, 3, nullptr), cuIpcGetMemHandle(nullptr, 0),
        cuDevicePrimaryCtxRetain(nullptr, 0), cuMemGetMemPool(&pool, nullptr, CU_MEM_ALLOCATION_TYPE_PINNED),
        cuMemRetainAllocationHandle(nullptr, nullptr), cuGraphInstantiateWithFlags(nullptr, nullptr, 0),
        cuModuleLoadData(nullptr, nullptr)}) {
    CHECK_FAILS(result, CUDA_ERROR_INVALID_VALUE);
  }
  for (const int device : {-1, 1 << 16, INT32_MAX}) {
    CHECK_FAILS(cuDevicePrimaryCtxReset(device), CUDA_ERROR_INVALID_DEVICE);
    CHECK_FAILS(cuDevicePrimaryCtxRelease(device), CUDA_ERROR_INVALID_DEVICE);
  }
  CHECK(cuMemFree(0));
  CHECK(cuMemAllocAsync(&address, 0, nullptr));
  size_t free_bytes = 0;
  size_t total_bytes[2]{};
  CHECK(cuMemGetInfo(&free_bytes, &total_bytes[0]));
  CHECK(cuDeviceTotalMem(&total_bytes[1], 0));
  CHECK(total_bytes[0] != total_bytes[1] || free_bytes != total_bytes[0] - 2 * kMiB);
  Expect("devices.0.live_bytes", 2 * kMiB);
  Expect("devices.0.allocations", 1);
  Expect("pinned_live_bytes", 4 * kMiB);
}
