//! The laws, as tests that are generic over the backend.
