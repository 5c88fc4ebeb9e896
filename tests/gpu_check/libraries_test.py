"""Where cmake/Cuda.cmake finds NVIDIA's libraries, among empty files laid out as pip lays them."""

import os
import subprocess
import unittest

from scratch import ROOT, ScratchTest

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(probe NONE)
set(CAIRNN_BUILD_TESTS ON)
set(CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR})
foreach(place CMAKE_ENVIRONMENT CMAKE_SYSTEM SYSTEM_ENVIRONMENT)
  set(CMAKE_FIND_USE_${place}_PATH OFF)
endforeach()
include(${MODULE})
if(CAIRNN_CUDA_LIBRARIES_FOUND)
  get_target_property(library CUDA::cublas IMPORTED_LOCATION)
  message(STATUS "cuBLAS is ${library}")
endif()
"""


class Libraries(ScratchTest):
    def setUp(self) -> None:
        super().setUp()
        self.package("cudnn", "libcudnn.so.9", "cudnn.h", "cudnn_graph.h")
        self.package("nccl", "libnccl.so.2", "nccl.h")

    def package(self, folder: str, library: str, *headers: str) -> None:
        self.write(f"nvidia/{folder}/lib/{library}")
        for header in headers:
            self.write(f"nvidia/{folder}/include/{header}", folder)

    def cublas(self, folder: str, major: int) -> None:
        self.package(folder, f"libcublas.so.{major}", "cublas.h", "cublas_v2.h", "cuda_runtime.h")

    def configure(self, major: int, toolkit: str = "") -> str:
        found = f"set(CUDAToolkit_FOUND ON)\nset(CUDAToolkit_VERSION_MAJOR {major})\n"
        self.write("FindCUDAToolkit.cmake", found + toolkit)
        self.write("CMakeLists.txt", PROJECT)
        command = [os.environ.get("CMAKE", "cmake"), "-S", ".", "-B", "build"]
        # Nothing is built, so any program will do for make.
        command += ["-GUnix Makefiles", "-DCMAKE_MAKE_PROGRAM=true"]
        command += [f"-DMODULE={ROOT}/cmake/Cuda.cmake"]
        command += [f"-D{name}_ROOT={self.folder}/nvidia" for name in ("CUBLAS", "CUDNN", "NCCL")]
        environment = {"PATH": os.environ["PATH"]}
        return subprocess.check_output(command, cwd=self.folder, env=environment, text=True)

    def headers(self) -> dict[str, str]:
        """Each of cuBLAS's headers that the build sees, and the package that it came from."""
        return {file.name: file.read_text() for file in self.folder.glob("build/cublas/include/*")}

    def test_cuda_12s_cublas_has_a_folder_of_its_own(self) -> None:
        self.cublas("cublas", 12)
        self.assertIn(f"is {self.folder}/nvidia/cublas/lib/libcublas.so.12", self.configure(12))

    def test_cuda_13s_cublas_is_taken_with_its_own_headers_and_not_the_runtimes(self) -> None:
        self.cublas("cublas", 12)
        self.cublas("cu13", 13)
        self.assertIn(f"is {self.folder}/nvidia/cu13/lib/libcublas.so.13", self.configure(13))
        self.assertEqual(self.headers(), {"cublas.h": "cu13", "cublas_v2.h": "cu13"})

    def test_the_cublas_of_another_cuda_is_refused(self) -> None:
        self.cublas("cublas", 12)
        self.assertIn("No CUDA back end: found no cuBLAS for CUDA 13", self.configure(13))

    def test_the_toolkits_own_cublas_comes_first(self) -> None:
        self.cublas("cu13", 13)
        own = """add_library(CUDA::cublas UNKNOWN IMPORTED)
            set_target_properties(CUDA::cublas PROPERTIES IMPORTED_LOCATION /toolkit/cublas)"""
        self.assertIn("cuBLAS is /toolkit/cublas", self.configure(13, own))


if __name__ == "__main__":
    unittest.main()
