"""The works that a methods paragraph can cite."""

REFERENCES = {
    "Aganj et al., 2010": "Aganj I, Lenglet C, Sapiro G, Yacoub E, Ugurbil K, Harel N (2010). "
    "Reconstruction of the orientation distribution function in single- and multiple-shell q-ball "
    "imaging within constant solid angle. Magn Reson Med 64(2):554-566. doi:10.1002/mrm.22365",
    "Arsigny et al., 2006": "Arsigny V, Fillard P, Pennec X, Ayache N (2006). Log-Euclidean "
    "metrics for fast and simple calculus on diffusion tensors. Magn Reson Med 56(2):411-421. "
    "doi:10.1002/mrm.20965",
    "Benjamini and Hochberg, 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false "
    "discovery rate: a practical and powerful approach to multiple testing. J R Stat Soc B "
    "57(1):289-300.",
    "Chakraborty et al., 2018": "Chakraborty R, Yang CH, Zhen X, Banerjee M, Archer D, "
    "Vaillancourt D, Singh V, Vemuri BC (2018). A statistical recurrent model on the manifold of "
    "symmetric positive definite matrices. Adv Neural Inf Process Syst. arXiv:1805.11204",
    "Chang et al., 2005": "Chang LC, Jones DK, Pierpaoli C (2005). RESTORE: robust estimation of "
    "tensors by outlier rejection. Magn Reson Med 53(5):1088-1095. doi:10.1002/mrm.20426",
    "Dekker et al., 2007": "Dekker D, Krackhardt D, Snijders TAB (2007). Sensitivity of MRQAP "
    "tests to collinearity and autocorrelation conditions. Psychometrika 72(4):563-581. "
    "doi:10.1007/s11336-007-9016-1",
    "Garyfallidis et al., 2014": "Garyfallidis E, Brett M, Amirbekian B, et al. (2014). Dipy, a "
    "library for the analysis of diffusion MRI data. Front Neuroinform 8:8. "
    "doi:10.3389/fninf.2014.00008",
    "Merlet and Deriche, 2013": "Merlet SL, Deriche R (2013). Continuous diffusion signal, EAP and "
    "ODF estimation via compressive sensing in diffusion MRI. Med Image Anal 17(5):556-572.",
    "Pennec et al., 2006": "Pennec X, Fillard P, Ayache N (2006). A Riemannian framework for "
    "tensor computing. Int J Comput Vis 66(1):41-66. doi:10.1007/s11263-005-3222-z",
    "Salvador et al., 2005": "Salvador R, Peña A, Menon DK, Carpenter TA, Pickard JD, Bullmore ET "
    "(2005). Formal characterization and extension of the linearized diffusion tensor model. Hum "
    "Brain Mapp 24(2):144-155. doi:10.1002/hbm.20076",
    "Westfall and Young, 1993": "Westfall PH, Young SS (1993). Resampling-Based Multiple Testing: "
    "Examples and Methods for p-Value Adjustment. New York: Wiley.",
    "Wilson, 2019": "Wilson DJ (2019). The harmonic mean p-value for combining dependent tests. "
    "Proc Natl Acad Sci USA 116(4):1195-1200. doi:10.1073/pnas.1814092116",
    "Yendiki et al., 2011": "Yendiki A, Panneck P, Srinivasan P, et al. (2011). Automated "
    "probabilistic reconstruction of white-matter pathways in health and disease using an atlas of "
    "the underlying anatomy. Front Neuroinform 5:23. doi:10.3389/fninf.2011.00023",
    "Zhen et al., 2019": "Zhen X, Chakraborty R, Vogt N, Bendlin BB, Singh V (2019). Dilated "
    "convolutional neural networks for sequential manifold-valued data. Proc IEEE Int Conf Comput "
    "Vis. doi:10.1109/iccv.2019.01072",
}


def cited_in(text: str) -> list[str]:
    """Return the full references of the works that a text cites."""
    return [reference for citation, reference in REFERENCES.items() if citation in text]
