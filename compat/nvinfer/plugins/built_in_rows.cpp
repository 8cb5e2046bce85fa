#include "nvinfer/plugins/built_in.h"

namespace burnish::compat {

std::span<const BuiltInRow> built_in_rows() {
  const std::string thresholds = "score_threshold:f iou_threshold:f ";
  const std::string efficient = thresholds +
                                "max_output_boxes background_class score_activation "
                                "class_agnostic box_coding";
  const std::string tensorflow =
      thresholds + "max_output_size_per_class max_total_size pad_per_class clip_boxes";
  const std::string caffe = "shareLocation backgroundLabelId numClasses topK keepTopK ";
  const std::string batched = caffe +
                              "scoreThreshold:f iouThreshold:f isNormalized clipBoxes scoreBits "
                              "caffeSemantics";
  const std::string ssd = caffe +
                          "varianceEncodedInTarget confidenceThreshold:f nmsThreshold:f inputOrder "
                          "confSigmoid isNormalized codeType scoreBits isBatchAgnostic";
  const std::string mmdeploy =
      thresholds + "background_label_id num_classes topk keep_topk is_normalized clip_boxes";
  const std::string bins = "output_height output_width sampling_ratio ";
  const std::string levels = bins + "roi_scale_factor:f finest_scale featmap_strides:f aligned ";
  const std::string window = "stride padding dilation ";
  static const std::vector<BuiltInRow> kRows{
      {"BatchedNMSDynamic_TRT", "1", 4, batched},
      {"BatchedNMS_TRT", "1", 4, batched},
      {"Clip_TRT", "1", 1, "clipMin:f clipMax:f"},
      {"CropAndResize", "1", 1, "crop_width crop_height"},
      {"CropAndResizeDynamic", "1|2", 1, "crop_width crop_height"},
      {"CustomGeluPluginDynamic", "1", 1, "type_id bias:f"},
      {"DecodeBbox3DPlugin", "1", 2,
       "point_cloud_range:f num_dir_bins dir_offset:f dir_limit_offset:f anchor_bottom_height:f "
       "anchors:f score_thresh:f"},
      {"DisentangledAttention_TRT", "1|2", 1, "span factor:f"},
      {"EfficientIdxNMS_TRT", "1", 5, efficient},
      {"EfficientNMS_Explicit_TF_TRT", "1", 4, tensorflow},
      {"EfficientNMS_Implicit_TF_TRT", "1", 4, tensorflow},
      {"EfficientNMS_ONNX_TRT", "1", 1, thresholds + "max_output_boxes_per_class center_point_box"},
      {"EfficientNMS_TRT", "1", 4, efficient},
      {"EfficientRotatedNMS_TRT", "1", 4, efficient},
      {"GatherTopk", "1", 1, ""},
      {"GridPriorsTRT", "1", 1, "stride_h stride_w"},
      {"GroupNormalizationPlugin", "1", 1, "eps:f num_groups"},
      {"InstanceNormalization_TRT", "12|3", 1, "epsilon:f scales:f bias:f relu alpha:f"},
      {"LReLU_TRT", "1", 1, "negSlope:f"},
      {"MMCVDeformConv2d", "1", 1, window + "groups deform_groups"},
      {"MMCVModulatedDeformConv2d", "1", 1, window + "groups deform_groups"},
      {"MMCVMultiLevelRoiAlign", "1", 1, levels + "pool_mode"},
      {"MMCVMultiLevelRotatedRoiAlign", "1", 1, levels + "clockwise"},
      {"MMCVMultiScaleDeformableAttention", "1", 1, "im2col_step"},
      {"MMCVRoiAlign", "1", 1, bins + "spatial_scale:f mode:s aligned"},
      {"ModulatedDeformConv2d", "1|2", 1, window + "group deformable_group"},
      {"MultiscaleDeformableAttnPlugin_TRT", "1|2", 1, ""},
      {"NMSDynamic_TRT", "1", 2, ssd},
      {"NMS_TRT", "1", 2, ssd},
      {"NvLayerNormPlugin", "1", 1, ""},
      {"PillarScatterPlugin", "1", 1, "dense_shape"},
      {"PyramidROIAlign_TRT", "1", 1,
       "fpn_scale pooled_size image_size roi_coords_absolute roi_coords_swap roi_coords_plusone "
       "roi_coords_transform sampling_ratio legacy"},
      {"ROIAlign_TRT", "1|2", 1, bins + "coordinate_transformation_mode mode spatial_scale:f"},
      {"ScaledDotProductAttentionTRT", "1", 2, ""},
      {"TRTBatchedNMS", "1", 2, mmdeploy + " return_index"},
      {"TRTBatchedRotatedNMS", "1", 2, mmdeploy},
      {"TRTBicubicInterpolate", "1", 1, "scale_factor:f align_corners"},
      {"TRTInstanceNormalization", "1", 1, "epsilon:f"},
      {"TopkLastDim", "|1", 2, "type_id k is_largest axis"},
      {"VoxelGeneratorPlugin", "1", 3,
       "max_num_points_per_voxel max_voxels point_cloud_range:f voxel_feature_num voxel_size:f"},
      {"grid_sampler", "1", 1, "interpolation_mode padding_mode align_corners"},
  };
  return kRows;
}

}  // namespace burnish::compat
