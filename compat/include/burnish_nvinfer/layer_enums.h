// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// The choices that layers offer.
#pragma once

#include "../NvInferRuntimeBase.h"

namespace nvinfer1 {

enum class LayerType : int32_t {
  kCONVOLUTION,
  kCAST,
  kACTIVATION,
  kPOOLING,
  kLRN,
  kSCALE,
  kSOFTMAX,
  kDECONVOLUTION,
  kCONCATENATION,
  kELEMENTWISE,
  kPLUGIN,
  kUNARY,
  kPADDING,
  kSHUFFLE,
  kREDUCE,
  kTOPK,
  kGATHER,
  kMATRIX_MULTIPLY,
  kRAGGED_SOFTMAX,
  kCONSTANT,
  kIDENTITY,
  kPLUGIN_V2,
  kSLICE,
  kSHAPE,
  kPARAMETRIC_RELU,
  kRESIZE,
  kTRIP_LIMIT,
  kRECURRENCE,
  kITERATOR,
  kLOOP_OUTPUT,
  kSELECT,
  kFILL,
  kQUANTIZE,
  kDEQUANTIZE,
  kCONDITION,
  kCONDITIONAL_INPUT,
  kCONDITIONAL_OUTPUT,
  kSCATTER,
  kEINSUM,
  kASSERTION,
  kONE_HOT,
  kNON_ZERO,
  kGRID_SAMPLE,
  kNMS,
  kREVERSE_SEQUENCE,
  kNORMALIZATION,
  kPLUGIN_V3,
  kSQUEEZE,
  kUNSQUEEZE,
  kCUMULATIVE,
  kDYNAMIC_QUANTIZE,
  kATTENTION_INPUT,
  kATTENTION_OUTPUT,
  kROTARY_EMBEDDING,
  kKVCACHE_UPDATE,
  kMOE,
  kDIST_COLLECTIVE,
#if BURNISH_NVINFER_8
  kFULLY_CONNECTED,
  kRNN_V2,
#endif
};
BURNISH_ENUM_MAX(LayerType, kDIST_COLLECTIVE)

enum class ActivationType : int32_t {
  kRELU,
  kSIGMOID,
  kTANH,
  kLEAKY_RELU,
  kELU,
  kSELU,
  kSOFTSIGN,
  kSOFTPLUS,
  kCLIP,
  kHARD_SIGMOID,
  kSCALED_TANH,
  kTHRESHOLDED_RELU,
  kGELU_ERF,
  kGELU_TANH,
};
BURNISH_ENUM_MAX(ActivationType, kGELU_TANH)

enum class PaddingMode : int32_t {
  kEXPLICIT_ROUND_DOWN,
  kEXPLICIT_ROUND_UP,
  kSAME_UPPER,
  kSAME_LOWER,
#if BURNISH_NVINFER_8
  kCAFFE_ROUND_DOWN,
  kCAFFE_ROUND_UP,
#endif
};
BURNISH_ENUM_MAX(PaddingMode, kSAME_LOWER)

enum class PoolingType : int32_t { kMAX, kAVERAGE, kMAX_AVERAGE_BLEND };
BURNISH_ENUM_MAX(PoolingType, kMAX_AVERAGE_BLEND)

enum class ScaleMode : int32_t { kUNIFORM, kCHANNEL, kELEMENTWISE };
BURNISH_ENUM_MAX(ScaleMode, kELEMENTWISE)

enum class ElementWiseOperation : int32_t {
  kSUM,
  kPROD,
  kMAX,
  kMIN,
  kSUB,
  kDIV,
  kPOW,
  kFLOOR_DIV,
  kAND,
  kOR,
  kXOR,
  kEQUAL,
  kGREATER,
  kLESS,
};
BURNISH_ENUM_MAX(ElementWiseOperation, kLESS)

enum class UnaryOperation : int32_t {
  kEXP,
  kLOG,
  kSQRT,
  kRECIP,
  kABS,
  kNEG,
  kSIN,
  kCOS,
  kTAN,
  kSINH,
  kCOSH,
  kASIN,
  kACOS,
  kATAN,
  kASINH,
  kACOSH,
  kATANH,
  kCEIL,
  kFLOOR,
  kERF,
  kNOT,
  kSIGN,
  kROUND,
  kISINF,
  kISNAN,
};
BURNISH_ENUM_MAX(UnaryOperation, kISNAN)

enum class ReduceOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kAVG, kNONE };
BURNISH_ENUM_MAX(ReduceOperation, kNONE)

enum class CumulativeOperation : int32_t { kSUM };
BURNISH_ENUM_MAX(CumulativeOperation, kSUM)

enum class TopKOperation : int32_t { kMAX, kMIN };
BURNISH_ENUM_MAX(TopKOperation, kMIN)

enum class MatrixOperation : int32_t { kNONE, kTRANSPOSE, kVECTOR };
BURNISH_ENUM_MAX(MatrixOperation, kVECTOR)

enum class GatherMode : int32_t { kDEFAULT, kELEMENT, kND };
BURNISH_ENUM_MAX(GatherMode, kND)

enum class ScatterMode : int32_t { kELEMENT, kND };
BURNISH_ENUM_MAX(ScatterMode, kND)

enum class SampleMode : int32_t {
  kSTRICT_BOUNDS,
  kWRAP,
  kCLAMP,
  kFILL,
  kREFLECT,
#if BURNISH_NVINFER_8
  kDEFAULT = kSTRICT_BOUNDS,
#endif
};
BURNISH_ENUM_MAX(SampleMode, kREFLECT)

enum class InterpolationMode : int32_t { kNEAREST, kLINEAR, kCUBIC };
BURNISH_ENUM_MAX(InterpolationMode, kCUBIC)

enum class ResizeCoordinateTransformation : int32_t { kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL };
BURNISH_ENUM_MAX(ResizeCoordinateTransformation, kHALF_PIXEL)

enum class ResizeSelector : int32_t { kFORMULA, kUPPER };
BURNISH_ENUM_MAX(ResizeSelector, kUPPER)

enum class ResizeRoundMode : int32_t { kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL };
BURNISH_ENUM_MAX(ResizeRoundMode, kCEIL)

enum class FillOperation : int32_t { kLINSPACE, kRANDOM_UNIFORM, kRANDOM_NORMAL };
BURNISH_ENUM_MAX(FillOperation, kRANDOM_NORMAL)

enum class BoundingBoxFormat : int32_t { kCORNER_PAIRS, kCENTER_SIZES };
BURNISH_ENUM_MAX(BoundingBoxFormat, kCENTER_SIZES)

enum class LoopOutput : int32_t { kLAST_VALUE, kCONCATENATE, kREVERSE };
BURNISH_ENUM_MAX(LoopOutput, kREVERSE)

enum class TripLimit : int32_t { kCOUNT, kWHILE };
BURNISH_ENUM_MAX(TripLimit, kWHILE)

enum class AttentionNormalizationOp : int32_t { kNONE, kSOFTMAX };
BURNISH_ENUM_MAX(AttentionNormalizationOp, kSOFTMAX)

enum class CausalMaskKind : int32_t { kNONE, kUPPER_LEFT, kLOWER_RIGHT };
BURNISH_ENUM_MAX(CausalMaskKind, kLOWER_RIGHT)

enum class AttentionIOForm : int32_t { kPADDED_BHND, kPACKED_NHD };
BURNISH_ENUM_MAX(AttentionIOForm, kPACKED_NHD)

enum class KVCacheMode : int32_t { kLINEAR };
BURNISH_ENUM_MAX(KVCacheMode, kLINEAR)

enum class MoEActType : int32_t { kNONE, kSILU };
BURNISH_ENUM_MAX(MoEActType, kSILU)

enum class CollectiveOperation : int32_t {
  kALL_REDUCE,
  kALL_GATHER,
  kBROADCAST,
  kREDUCE,
  kREDUCE_SCATTER,
  kALL_TO_ALL,
  kGATHER,
  kSCATTER,
};
BURNISH_ENUM_MAX(CollectiveOperation, kSCATTER)

#if BURNISH_NVINFER_8
using SliceMode = SampleMode;
using ResizeMode = InterpolationMode;
#endif

/// Axis `i` of the result is axis `order[i]` of the input.
struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

}  // namespace nvinfer1
