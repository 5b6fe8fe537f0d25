"""The weight files of ROOT's TMVA, for its methods DL and DNN."""
