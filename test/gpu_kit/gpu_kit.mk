# `make gpu-kit` packs what a machine with GPUs needs to check and measure them; see docs/gpu.md.

GPU_KIT_PROGRAMS := trainer pserver tools/clickgen test/test_gpu test/test_replicas \
    test/fault_shim.so emulation/libsherd_cuda.so

.PHONY: gpu-kit
gpu-kit: cuda $(addprefix $(BUILD)/,$(GPU_KIT_PROGRAMS))
	@scripts/deps gpu-kit
	@test/gpu_kit/pack.sh $(BUILD) $(BUILD)/gpu-kit $(GPU_KIT_PROGRAMS) \
	    $(if $(CUDA_FOUND),libsherd_cuda.so)
